import { inspect } from 'node:util';
import { expect } from 'chai';
import { withTransaction } from 'locked-transactional';
import { failureOf, refuse } from '../../../support/race';
import type { Dialect } from '../../../support/backends/backend';
import { uniqueKey, type Stack } from '../../../support/stack';
import type { Scene } from './scene';
import type { Session } from '../../../sql/raw-session';

/** Makes something fail in the current transaction, and catches the error. */
type Failure = (scene: Scene) => Promise<unknown>;

/** On a row of its own, since InnoDB keeps a lock on the duplicate. */
export async function insertTwice({ rows }: Stack): Promise<void> {
  const id = uniqueKey();
  await rows.insert(id, 0);
  await rows.insert(id, 0);
}

/** Resolves with the error of the victim, whose `update` runs in an open transaction. InnoDB picks the lighter one. */
export async function loseDeadlock(winner: Session, update: (id: string) => Promise<unknown>): Promise<Error> {
  const [first, second, ...ballast] = Array.from({ length: 50 }, () => uniqueKey());
  const insert = (ids: string[]) => `INSERT INTO counter VALUES ${ids.map((id) => `('${id}', 0)`)}`;
  const lock = (id: string) => `UPDATE counter SET value = 2 WHERE id = '${id}'`;
  await winner.run(insert([first, second]), 'BEGIN', insert(ballast), lock(second));
  await update(first);
  const [error] = await Promise.all([failureOf(update(second)), winner.run(lock(first), 'ROLLBACK')]);
  expect(inspect(error)).to.match(/deadlock/i);
  return error;
}

export function failuresOn(dialect: Dialect): Record<string, Failure> {
  return {
    'a duplicate-key error': ({ stack }) => failureOf(insertTwice(stack)),
    'a rollback to a savepoint': () => failureOf(withTransaction({ propagation: 'NESTED' }, refuse)),
    ...(dialect !== 'postgres' && {
      "InnoDB's own rollback": ({ stack, outsider }) => loseDeadlock(outsider, (id) => stack.rows.update(id, 1)),
    }),
  };
}
