import { Budget } from '../locks/budget';
import type { Wait } from '../support/promises';
import type { Configuration } from './configuration';
import type { Context } from './context';
import { guardSessions } from './steps/connect';

const ADVICE =
  'This work needs a connection of its own, and locks with guard: true keep all that the pool has. ' +
  'Enlarge the pool, or run fewer such locks at once.';

/**
 * For work that cannot run on the session which keeps its guard. The ORM's own wait for the pool has no limit and cannot
 * be withdrawn, so the library waits first. Whoever takes the connection in between is free to give up in turn.
 */
export function awaitSpareConnection({ database, pool, defaults }: Configuration, context: Context): Wait {
  if (!pool.mayBeFull) return undefined;
  const sessions = guardSessions(context.relied, database).filter(({ kept }) => kept.length > 0);
  if (sessions.length === 0) return undefined;
  const waitMs = context.selfWaitMs() ?? defaults.waitMs;
  const budget = new Budget(waitMs);
  budget.enter('connection');
  return new Promise((resolve, reject) => {
    const giveUp = (): void => (stop(), reject(budget.overloaded(undefined, ADVICE)));
    const stop = pool.watch({ ancestors: () => sessions, foreignAncestors: () => [], waitMs, giveUp });
    void pool
      .connect(database, (connection) => connection.release(false))
      .then(resolve, reject)
      .finally(stop);
  });
}
