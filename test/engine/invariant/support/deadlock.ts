import { openSession } from '../../../sql/raw-session';
import { answerTo } from '../../../support/faults/scene';
import { newCounter, until } from '../../../support/race';
import type { Stack } from '../../../support/stack';

/** The rows are large, so that the first arrives while the server waits for the last. */
export const LOCK_ALL = "SELECT id, REPEAT('x', 50000) FROM contested ORDER BY id FOR UPDATE";

/** The rival has written more, so InnoDB picks the call. Returns its answer, and what it has stored. */
export async function asVictim(stack: Stack, call: (key: string) => Promise<unknown>): Promise<unknown[]> {
  const key = await newCounter(stack);
  const rival = await openSession(stack.options.dialect, stack.options.url!);
  const ballast = Array.from({ length: 200 }, (_, id) => `(${id})`).join();
  for (const sql of [
    'CREATE TABLE IF NOT EXISTS contested (id int PRIMARY KEY)',
    'CREATE TABLE IF NOT EXISTS ballast (id int)',
    'REPLACE INTO contested VALUES (1), (2), (3)',
    'BEGIN',
    `INSERT INTO ballast VALUES ${ballast}`,
    'SELECT id FROM contested WHERE id = 3 FOR UPDATE',
  ]) {
    await rival.value(sql);
  }
  const answer = answerTo(call(key));
  const freeFirstRow = () => stack.query('SELECT id FROM contested WHERE id = 1 FOR UPDATE SKIP LOCKED');
  await until('the call has the first row', async () => (await freeFirstRow()).length === 0);
  await rival.value('SELECT id FROM contested WHERE id = 1 FOR UPDATE').finally(() => rival.close());
  return [await answer, await stack.rows.read(key)];
}
