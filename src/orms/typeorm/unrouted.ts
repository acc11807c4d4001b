import type { EntityManager, QueryRunner } from 'typeorm';
import type { Isolation } from '../../contracts/control';
import { PropagationError } from '../../errors';
import { withStackLimit } from '../../support/stack-limit';
import type { Source } from './driver';
import { mustJoin } from './late-work';
import { hasOriginalPackage } from './original-package';
import { runnerOf, type Runner } from './runner';
import { managerFor } from './savepoint-manager';

/** The user, or a tracing tool, may have wrapped `createQueryRunner`. */
const FRAMES = 4;
/** Behind a Proxy, only the file names the class. */
const TRANSACTION = /EntityManager\.transaction\b|\.transaction .*EntityManager\.[jt]s/;

const usersOwn = new WeakSet<object>();
let isCallbackStarting = false;

/**
 * A manager or a query builder that was made before the adapter, or with `new`, is out of its reach. It asks the
 * DataSource for a runner just as the user would, and only the stack tells them apart. Returns nothing for the user.
 */
export function runnerForUnrouted(current: QueryRunner, asked: () => unknown, source: Source): QueryRunner | undefined {
  const caller = callersOf(asked);
  if (TRANSACTION.test(caller) && source.driver.singleConnection) throw cannotJoin();
  const joins = /\b(?:obtainQueryRunner|DataSource\.query)\b/.test(caller)
    ? mustJoin(source.host())
    : /(?:EntityPersistExecutor|EntityManager\.clear)\b/.test(caller);
  return joins ? lent(current) : undefined;
}

/**
 * Gives the `transaction()` of such a manager a transaction of the library, as it starts that of its new runner. It
 * goes on to read the runner's `manager`, run the callback, and commit or roll back. Returns nothing for other callers.
 */
export function startForUnrouted(
  runner: Runner,
  isolation: Isolation | undefined,
  asked: (...args: never[]) => unknown,
  source: Source,
): Promise<void> | undefined {
  const host = source.host();
  if (!host || source.driver.singleConnection || usersOwn.has(runner) || hasOriginalPackage(runner.connection))
    return undefined;
  // A callback has that frame beneath it too.
  const frames = callersOf(asked).split('\n', isCallbackStarting ? 2 : undefined);
  if (!frames.some((frame) => TRANSACTION.test(frame))) return undefined;
  const opening = host.begin?.({ isolation });
  if (!opening && (host.current() ?? host.isUnderLock())) throw cannotJoin();
  return opening?.then(({ link, enter, commit, rollback }) => {
    const manager = (): EntityManager => (enter(), noteCallback(), managerFor(link, () => host.current() === link));
    Object.defineProperty(runner, 'manager', { get: manager });
    Object.assign(runner, { query: runnerOf(link).query, commitTransaction: commit, rollbackTransaction: rollback });
  });
}

/** Before the `transaction()` of a runner's own manager, which the stack would not tell from the one above. */
export function noteUsersOwn(runner: object): void {
  usersOwn.add(runner);
}

/** As TypeORM's own `transaction()` is about to run its callback. */
export function noteCallback(): void {
  isCallbackStarting = true;
  queueMicrotask(() => (isCallbackStarting = false));
}

function cannotJoin(): PropagationError {
  return new PropagationError(
    'This EntityManager was made before typeormDatabase(dataSource), so its transaction() would run apart from the ' +
      'current transaction or lock. Use dataSource.transaction(), or call typeormDatabase() before createEntityManager().',
  );
}

function callersOf(asked: (...args: never[]) => unknown): string {
  const trace = { stack: '' };
  withStackLimit(FRAMES, () => Error.captureStackTrace(trace, asked));
  // Those frames are further out than the user's own code, and only wait for it.
  return String(trace.stack).replace(/^\s*at async .*$/gm, '');
}

/** For an operation that takes the runner for its own, and so would release it. */
export function lent(current: QueryRunner): QueryRunner {
  const keep = (): Promise<void> => Promise.resolve();
  return new Proxy(current, { get: (runner, name) => (name === 'release' ? keep : Reflect.get(runner, name)) });
}
