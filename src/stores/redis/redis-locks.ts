import type { LockStore } from '../../contracts/lock-store';
import { checkOptions, milliseconds, text } from '../../support/check-options';
import { toPort } from '../clients/to-port';
import { Link } from './link';
import type { NodeRedisClient, RedisClient } from './redis-client';
import { RedisStore } from './redis-store';

/** The options of `redisLocks` and `redlock`. */
export interface RedisLocksOptions {
  /** Keeps applications or tenants apart: the lease of a key is `mutex:<prefix><key>`. */
  prefix?: string | undefined;
  /** How long one command may take before Redis counts as unreachable. Default 500. */
  commandTimeoutMs?: number | undefined;
}

export function storeOptions(owner: string, options: unknown): { prefix: string; commandTimeoutMs: number } {
  const rules = { prefix: text, commandTimeoutMs: milliseconds() };
  const { prefix = '', commandTimeoutMs = 500 } = checkOptions<RedisLocksOptions>(owner, options, rules);
  return { prefix, commandTimeoutMs };
}

/**
 * Leases in Redis, through an ioredis or node-redis client for one server, Sentinel or Cluster. The client stays yours
 * to connect and to close.
 */
export function redisLocks(client: RedisClient | NodeRedisClient, options?: RedisLocksOptions): LockStore {
  const { prefix, commandTimeoutMs } = storeOptions('redisLocks', options);
  return new RedisStore(new Link(toPort('redisLocks', client), commandTimeoutMs), prefix);
}
