import { Budget } from '../locks/budget';
import type { Wait } from '../support/promises';
import type { Configuration } from './configuration';
import type { Context } from './context';
import { guardSessions } from './steps/connect';
import type { Session } from './transaction/session';

const ADVICE =
  'This work needs a connection of its own, and the transactions or locks with guard: true that wait for such work ' +
  'keep all that the pool has. Enlarge the pool, or run fewer of them at once.';

/**
 * For work that takes its own connection while its callers keep theirs. The ORM's wait for the pool has no limit and cannot
 * be withdrawn, so the library waits first. Whoever takes the connection in between is free to give up in turn.
 */
export function awaitSpareConnection({ database, pool, defaults }: Configuration, context: Context): Wait {
  if (!pool.mayBeFull || database.singleConnection) return undefined;
  const ancestors = (): Session[] => [
    ...guardSessions(context.relied, database).filter(({ kept }) => kept.length > 0),
    ...context.keepers(database.resource).map(({ session }) => session),
  ];
  if (ancestors().length === 0) return undefined;
  const waitMs = context.selfWaitMs() ?? defaults.waitMs;
  const budget = new Budget(waitMs);
  budget.enter('connection');
  return new Promise((resolve, reject) => {
    const giveUp = (): void => (stop(), reject(budget.overloaded(undefined, ADVICE)));
    const stop = pool.watch({ ancestors, foreignAncestors: () => [], waitMs, giveUp });
    void pool
      .connect(database, (connection) => connection.release(false))
      .then(resolve, reject)
      .finally(stop);
  });
}
