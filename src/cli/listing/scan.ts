import { scriptKeys, type Family } from '../../stores/redis/layout';
import { answerOf } from '../servers/answers';
import type { Ask, RedisServer } from '../servers/redis-driver';

const LEASE_OR_QUEUE = /^(mutex|mutex-permits)(-queue)?:(.*)$/s;

/** A lock or a semaphore of which one server has a lease or a queue. */
export interface Scanned {
  readonly family: Family;
  /** Without the store's prefix. */
  readonly key: string;
  /** The Redis keys of the queue and of its heartbeats, if it is the queue that was found. */
  readonly queue: readonly [tickets: string, heartbeats: string] | undefined;
}

export async function scan({ port, url, masters }: RedisServer, prefix: string): Promise<Scanned[]> {
  const { keyPrefix } = port;
  // One pass finds every kind. In a Cluster, a tag stands before a queue's prefix.
  const pattern = `${escapeGlob(keyPrefix)}mutex*:*${escapeGlob(prefix)}*`;
  const found = new Set<string>();
  const scanNode = async (ask: Ask): Promise<void> => {
    let cursor = '0';
    do {
      const page = await answerOf('Redis', url, () => ask('SCAN', cursor, 'MATCH', pattern, 'COUNT', '5000'));
      const [next, keys] = page as [string, string[]];
      for (const key of keys) found.add(key.slice(keyPrefix.length));
      cursor = next;
    } while (cursor !== '0');
  };
  await Promise.all(masters().map(scanNode));
  return [...found].flatMap((redisKey) => readKey(redisKey, keyPrefix, prefix) ?? []);
}

function escapeGlob(text: string): string {
  return text.replace(/[\\*?[\]]/g, '\\$&');
}

function readKey(redisKey: string, keyPrefix: string, prefix: string): Scanned | undefined {
  const [, kind, isQueue, rest = ''] = LEASE_OR_QUEUE.exec(redisKey) ?? [];
  if (!kind) return undefined;
  const family = kind as Family;
  // A name may itself begin with what looks like a tag.
  const untagged = rest.replace(/^\{\d+\}/, '');
  const isTagged = isQueue && untagged !== rest && scriptKeys(untagged, keyPrefix, family)[1] === redisKey;
  const name = isTagged ? untagged : rest;
  if (!name.startsWith(prefix)) return undefined;
  const [, tickets = '', heartbeats = ''] = scriptKeys(name, isTagged ? keyPrefix : undefined, family);
  return { family, key: name.slice(prefix.length), queue: isQueue ? [tickets, heartbeats] : undefined };
}
