import type { LockStore } from '../../contracts/lock-store';
import { toPort } from '../clients/to-port';
import { Link } from '../redis/link';
import type { NodeRedisClient, RedisClient } from '../redis/redis-client';
import { storeOptions, type RedisLocksOptions } from '../redis/redis-locks';
import { RedlockStore } from './redlock-store';

/**
 * Leases on a majority of independent Redis servers, with one ioredis or node-redis client for each. Three servers
 * bear the loss of one. The clients stay yours to connect and to close.
 */
export function redlock(clients: readonly (RedisClient | NodeRedisClient)[], options?: RedisLocksOptions): LockStore {
  if (!Array.isArray(clients) || clients.length === 0) {
    throw new TypeError(
      'redlock takes a list of ioredis or node-redis clients, one for each server. For one, use redisLocks(client).',
    );
  }
  const { prefix, commandTimeoutMs } = storeOptions('redlock', options);
  const links = Array.from(clients, (client) => new Link(toPort('redlock', client), commandTimeoutMs));
  return redlockOn(links, prefix);
}

export function redlockOn(links: readonly Link[], prefix: string): LockStore {
  const addresses = links.map(({ port }) => port.address);
  const repeated = addresses.findIndex((address, index) => addresses.indexOf(address) < index);
  if (repeated >= 0) {
    throw new TypeError(
      `redlock: clients[${repeated}] leads to the same server as an earlier client. Give each server once.`,
    );
  }
  return new RedlockStore(links, prefix);
}
