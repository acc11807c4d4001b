import { withTransaction } from '../api/functions';
import { ISOLATIONS, type Isolation } from '../contracts/control';
import { configurationNamed, DEFAULT_NAME } from '../engine/configuration';
import { Context } from '../engine/context';
import { PropagationError } from '../errors';
import { checkOptions, oneOf, text } from '../support/check-options';
import { quote } from '../support/quote';
import { runWithStandIns } from './stand-in';

/** The options of `withRollback`. */
export interface RollbackOptions {
  /** A configured name. */
  database?: string | undefined;
  /** The level that every call in the test gets. Default `'READ COMMITTED'`; on SQLite, its own. */
  isolation?: Isolation | undefined;
}

const RULES = { database: text, isolation: oneOf(ISOLATIONS) };
const WHATEVER_THE_DEFAULTS = { propagation: 'REQUIRED', readOnly: false, timeoutMs: Infinity, retry: false } as const;

/**
 * Runs a test in a transaction that is always rolled back. A call that would begin a transaction gets a savepoint
 * instead: its failure undoes its own work only, and its hooks run when it ends.
 */
export async function withRollback<T>(test: () => T | PromiseLike<T>, options?: RollbackOptions): Promise<T> {
  if (typeof test !== 'function') throw new TypeError(`withRollback needs the function to run, not ${quote(test)}.`);
  const given = checkOptions<RollbackOptions>('withRollback', options, RULES);
  const { resource, singleConnection } = configurationNamed(given.database ?? DEFAULT_NAME, 'withRollback').database;
  if (Context.current()?.scopeOf(resource)) {
    throw new PropagationError('withRollback was called in a transaction. Wrap the whole test, once.');
  }
  const isolation = singleConnection ? undefined : 'READ COMMITTED';
  const ended = new Error('The test has ended, and withRollback has undone its work.');
  let result: T | undefined;
  try {
    await withTransaction(
      { ...WHATEVER_THE_DEFAULTS, noRollbackFor: [], isolation, ...given },
      async function withRollback() {
        result = await runWithStandIns(resource, test);
        throw Context.current()?.scopeOf(resource)?.transaction.control.committedEarly ? notUndone() : ended;
      },
    );
  } catch (error) {
    if (error !== ended) throw error;
  }
  return result as T;
}

function notUndone(): PropagationError {
  return new PropagationError(
    'withRollback could not undo the test, because DDL or a procedure has committed its transaction. Run such SQL ' +
      "before withRollback. To empty a table, use DELETE, not TRUNCATE or TypeORM's clear().",
  );
}
