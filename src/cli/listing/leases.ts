import type { FoundLease } from '../../contracts/lock-store';
import type { LockHolder } from '../../errors';
import { holderOf, leaseValue, ticketOf, type Family } from '../../stores/redis/layout';
import { ignore } from '../../support/promises';
import { messageOf } from '../errors';
import { answerOf } from '../servers/answers';
import type { RedisServers } from '../servers/redis';
import type { RedisServer } from '../servers/redis-driver';
import { scan, type Scanned } from './scan';

const KEYS_AT_ONCE = 100;

/** What Redis has of one lock or semaphore. */
export interface Leased {
  readonly key: string;
  readonly family: Family;
  readonly leases: readonly FoundLease[];
  /** In `heldMs`, how long each has waited. */
  readonly waiters: readonly LockHolder[];
  /** See `leaseLimit`. */
  readonly limits: readonly number[];
}

interface Queue {
  readonly server: RedisServer;
  readonly keys: NonNullable<Scanned['queue']>;
}

/** Of a lease's value or a ticket: the number of permits, 0 for a sharer, and undefined for an exclusive one. */
export function leaseLimit(text: string): number | undefined {
  const limit = /",(\d+)\](@\d+)?$/.exec(text)?.[1];
  return limit === undefined ? undefined : Number(limit);
}

export async function listLeases({ store, servers, prefix }: RedisServers): Promise<Leased[]> {
  const found = new Map<string, { key: string; family: Family; queues: Queue[] }>();
  const scanServer = async (server: RedisServer): Promise<void> => {
    for (const { key, family, queue } of await scan(server, prefix)) {
      // A redlock has no such family: each of its permits is a lock.
      if (family === 'mutex-permits' && !store.permit) continue;
      const entry = found.get(`${family}:${key}`) ?? { key, family, queues: [] };
      found.set(`${family}:${key}`, entry);
      if (queue) entry.queues.push({ server, keys: queue });
    }
  };
  await Promise.all(servers.map(scanServer));

  const read = async (key: string, family: Family, queues: readonly Queue[]): Promise<Leased> => {
    const [leases = [], ...lines] = await Promise.all([
      store.findLeases?.(key, family === 'mutex' ? 'lock' : 'semaphore'),
      ...queues.map(liveTickets),
    ]);
    // A redlock leaves its holder's ticket in the queue.
    const tickets = new Map(lines.flat());
    for (const { id } of leases) tickets.delete(ticketOf(id));
    const waiters = [...tickets].flatMap(([ticket, since]) => holderOf(leaseValue(ticket, since)) ?? []);
    const texts = family === 'mutex' ? leases.map(({ id }) => id) : [...leases.map(({ id }) => id), ...tickets.keys()];
    return { key, family, leases, waiters, limits: texts.flatMap((text) => leaseLimit(text) ?? []) };
  };
  const entries = [...found.values()];
  const listed: Leased[] = [];
  for (let from = 0; from < entries.length; from += KEYS_AT_ONCE) {
    const some = entries.slice(from, from + KEYS_AT_ONCE);
    const answers = await Promise.all(
      some.map(({ key, family, queues }) => read(key, family, queues).catch(skipAlien)),
    );
    listed.push(...answers.flat());
  }
  return listed;
}

/** Another program may keep something else under a name like ours. */
function skipAlien(error: unknown): [] {
  if (!messageOf(error).includes('WRONGTYPE')) throw error;
  return [];
}

/** Each with the time of its arrival. A dead process's tickets stay in the queue until their turn comes. */
function liveTickets({ server, keys }: Queue): Promise<[ticket: string, since: number][]> {
  return answerOf('Redis', server.url, async () => {
    const [scored, heartbeats, time] = await Promise.all([
      server.sortedSet(keys[0]),
      server.port.commands.hgetall(keys[1]),
      server.masters()[0]?.('TIME').catch(ignore) as Promise<string[] | undefined>,
    ]);
    const now = time ? Number(time[0]) * 1000 + Number(time[1]) / 1000 : Date.now();
    const isAlive = (ticket: string): boolean =>
      Number(heartbeats[ticket] ?? heartbeats[ticket.slice(0, ticket.indexOf(':'))]) >= now;
    return scored.flatMap((ticket, index): [string, number][] =>
      index % 2 === 0 && isAlive(ticket) ? [[ticket, Math.floor(Number(scored[index + 1]) / 1000)]] : [],
    );
  });
}
