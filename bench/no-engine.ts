import { AsyncLocalStorage } from 'node:async_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import Redis from 'ioredis';
import type { PoolClient, QueryResult } from 'pg';
import type { QueryRunner } from 'typeorm';
import { lockOf, PROTECT, tryGuards } from '../src/sql/postgres-sql';
import { leaseKey, leaseValue, newProcessId, scriptKeys, ticketText } from '../src/stores/redis/layout';
import { LEAVE } from '../src/stores/redis/scripts/leave';
import { openShop, saleOf } from './shop';
import type { Sell, Urls } from './subjects';

const LEASE_MS = 10_000;
const TERMS = { leaseMs: LEASE_MS, method: 'sell', guarded: true, fair: false, once: false };

type Store = Redis & { leave(...args: string[]): Promise<unknown> };

/** What no tuning of the engine can beat: its SQL and its Redis commands, with no queue, check, timer or renewal. */
export async function withoutEngine(urls: Urls, withRedis: boolean): Promise<Sell> {
  const dataSource = await openShop(urls.postgres);
  const sale = saleOf(dataSource);
  const runners = new AsyncLocalStorage<QueryRunner>();
  Object.defineProperty(dataSource.manager, 'queryRunner', { get: () => runners.getStore() });
  const redis = withRedis ? (new Redis(urls.redis) as Store) : undefined;
  redis?.defineCommand('leave', { lua: LEAVE, numberOfKeys: 3 });
  const processId = newProcessId();
  let serial = 0;

  const begin = async (runner: QueryRunner, key: string): Promise<[PoolClient, boolean]> => {
    const client: PoolClient = await runner.connect();
    const guard = tryGuards({ keys: [key], locks: [lockOf(key, false)], waitMs: 0, leaseMs: LEASE_MS }, 'transaction');
    const results = (await client.query(`START TRANSACTION; ${guard}; ${PROTECT}`)) as unknown as QueryResult[];
    return [client, results[1].rows.length > 0];
  };

  const attempt = async (key: string, sku: number): Promise<boolean> => {
    const runner = dataSource.createQueryRunner();
    const ticket = redis ? ticketText(processId, ++serial, { ...TERMS, key }) : '';
    const lease = redis?.set(leaseKey(key), leaseValue(ticket, Date.now()), 'PX', LEASE_MS, 'NX');
    const [client, guarded] = await begin(runner, key);
    const held = (!redis || (await lease) !== null) && guarded;
    if (held) await runners.run(runner, sale, sku);
    await client.query(held ? 'COMMIT' : 'ROLLBACK');
    void runner.release();
    if (redis) await redis.leave(...scriptKeys(key, undefined), processId, ticket);
    return held;
  };

  return async (key, sku) => {
    while (!(await attempt(key, sku))) await sleep(Math.random() * 10);
  };
}
