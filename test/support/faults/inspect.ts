// What the servers and the pool say about a stack, asked from outside any call.
import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'chai';
import { withTransaction } from 'locked-transactional';
import { targets, type Stack } from '../stack';

export const serverTargets = targets.filter(({ dialect }) => dialect !== 'sqlite' && dialect !== 'sqljs');
export const postgresTargets = targets.filter(({ dialect }) => dialect === 'postgres');

/** Polls for a state. A probe that rejects counts as "not yet". */
export async function until(what: string, probe: () => unknown, limitMs = 15_000): Promise<void> {
  const deadline = performance.now() + limitMs;
  let cause: unknown;
  for (;;) {
    try {
      if (await probe()) return;
    } catch (error) {
      cause = error;
    }
    if (performance.now() > deadline) throw new Error(`Waited ${limitMs} ms in vain until ${what}.`, { cause });
    await sleep(5);
  }
}

export async function count(stack: Stack, from: string): Promise<number> {
  return Number((await stack.query(`SELECT count(*) AS n FROM ${from}`))[0].n);
}

/** Transactions that are open, and on PostgreSQL advisory locks, which may outlive them. */
export async function leftInDatabase(stack: Stack): Promise<number> {
  if (stack.options.dialect !== 'postgres') {
    await sleep(110); // InnoDB refreshes this table only when nobody has read it for 100 ms.
    return count(stack, 'information_schema.innodb_trx');
  }
  const open = await count(stack, "pg_stat_activity WHERE datname = current_database() AND state LIKE 'idle in%'");
  return open + (await count(stack, "pg_locks WHERE locktype = 'advisory'"));
}

/** The library's keys in Redis that contain the text. */
export async function leftInRedis({ redis }: Stack, text: string): Promise<string[]> {
  return (await redis?.keys(`mutex*${text}*`)) ?? [];
}

export async function expectNothingLeft(stack: Stack, keyText: string): Promise<void> {
  expect(stack.handle.locks()).to.deep.equal([]);
  await until('the database has no open transaction or guard', async () => (await leftInDatabase(stack)) === 0, 3000);
  await until('Redis has no key', async () => (await leftInRedis(stack, keyText)).length === 0, 2000);
}

/** Takes every connection at once, so a leaked one hangs and a dead one fails. */
export async function expectWholePool(stack: Stack): Promise<void> {
  const size = stack.options.poolSize ?? 10;
  let inside = 0;
  const use = async () => {
    await stack.query('SELECT 1');
    inside += 1;
    await until(`all ${size} connections are in use`, () => inside === size);
  };
  await Promise.all(Array.from({ length: size }, () => withTransaction(use)));
}
