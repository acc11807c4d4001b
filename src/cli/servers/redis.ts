import type { LockStore } from '../../contracts/lock-store';
import { majorityOf } from '../../stores/claims/majority';
import { Link } from '../../stores/redis/link';
import { RedisStore } from '../../stores/redis/redis-store';
import { redlockOn } from '../../stores/redlock/redlock';
import { ignore } from '../../support/promises';
import type { RedisSettings } from '../arguments';
import { describeError } from '../errors';
import { ANSWER_MS, answerOf } from './answers';
import { loadDriver } from './drivers';
import { ioredisServers } from './ioredis';
import { nodeRedisServers } from './node-redis';
import type { RedisServer } from './redis-driver';

export interface RedisServers {
  readonly store: LockStore;
  /** Those that answered. */
  readonly servers: readonly RedisServer[];
  readonly prefix: string;
  readonly warnings: readonly string[];
  close(): Promise<void>;
}

export async function openRedis(settings: RedisSettings): Promise<RedisServers> {
  const driver = loadDriver<object>('Redis', ['ioredis', 'iovalkey', 'redis']);
  const all = ('Cluster' in driver ? ioredisServers : nodeRedisServers)(driver, settings);
  const { prefix } = settings;
  const links = all.map(({ port }) => new Link(port, ANSWER_MS));
  const [only] = links;
  const store: LockStore = only && links.length === 1 ? new RedisStore(only, prefix) : redlockOn(links, prefix);
  const close = async (): Promise<void> => {
    await store.close?.();
    for (const server of all) server.close();
  };
  const outcomes = await Promise.allSettled(all.map(connect));
  const servers = all.filter((_, index) => outcomes[index]?.status === 'fulfilled');
  const failures = outcomes.flatMap((outcome) =>
    outcome.status === 'rejected' ? [describeError(outcome.reason)] : [],
  );
  if (servers.length < majorityOf(all.length)) {
    await close();
    const needed = all.length > 1 ? [`A redlock of ${all.length} needs ${majorityOf(all.length)} servers.`] : [];
    throw new Error([...needed, failures.join('; ')].join(' '));
  }
  const warnings = failures.map((failure) => `A server of the redlock is left out. ${failure}`);
  return { store, servers, prefix, warnings, close };
}

async function connect(server: RedisServer): Promise<void> {
  const opened = answerOf('Redis', server.url, async () => {
    await server.connect();
    if (server.port.isCluster) return;
    // SCAN would show a part of the keys, with no sign that there are more.
    const info = String(await server.masters()[0]?.('CLUSTER', 'INFO').catch(ignore));
    if (Number(/cluster_size:(\d+)/.exec(info)?.[1]) > 1) throw new Error('It is a node of a Cluster. Add --cluster.');
  });
  await opened.catch((error: unknown) => {
    server.close();
    throw error;
  });
}
