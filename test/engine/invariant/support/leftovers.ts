import { expect } from 'chai';
import { withTransaction } from 'locked-transactional';
import { expectNothingLeft } from '../../../support/faults/inspect';
import { until } from '../../../support/race';
import type { Stack } from '../../../support/stack';
import { POOL_SIZE } from './scene';

/** Each gives a row for what is left on the connection. */
const LEFTOVERS = {
  postgres: "SELECT name::text, setting FROM pg_settings WHERE name LIKE '%timeout' AND setting <> reset_val",
  mysql: `SELECT 'wait_timeout' AS name FROM DUAL WHERE @@SESSION.wait_timeout <> @@GLOBAL.wait_timeout
    UNION SELECT 'named lock' FROM DUAL WHERE RELEASE_ALL_LOCKS() > 0`,
};

/** Fails if a lock, a setting or an open transaction is left, or if the pool has lost a connection. */
export async function expectCleanPool(stack: Stack, key: string): Promise<void> {
  await until('the process holds no key', () => stack.handle.locks().length === 0);
  await expectNothingLeft(stack, key);
  let inside = 0;
  const look = async () => {
    inside += 1;
    await until('every connection is in use', () => inside === POOL_SIZE);
    return stack.query(LEFTOVERS[stack.options.dialect === 'postgres' ? 'postgres' : 'mysql']);
  };
  const found = await Promise.all(Array.from({ length: POOL_SIZE }, () => withTransaction(look)));
  expect(found.flat()).to.deep.equal([]);
}
