import type { QueryRunner } from 'typeorm';
import { PropagationError } from '../../errors';
import { withStackLimit } from '../../support/stack-limit';
import type { Source } from './driver';

/** The user, or a tracing tool, may have wrapped `createQueryRunner`. */
const FRAMES = 4;

/**
 * A manager or a query builder that was made before the adapter, or with `new`, is out of its reach. It asks the
 * DataSource for a runner just as the user would, and only the stack tells them apart. Returns nothing for the user.
 */
export function runnerForUnrouted(current: QueryRunner, asked: () => unknown, source: Source): QueryRunner | undefined {
  const caller = callersOf(asked);
  if (/EntityManager\.transaction\b/.test(caller)) {
    throw new PropagationError(
      'This EntityManager was made before typeormDatabase(dataSource), so its transaction() would commit apart from ' +
        'the current one. Use dataSource.transaction(), or call typeormDatabase() before createEntityManager().',
    );
  }
  const joins = /\b(?:obtainQueryRunner|DataSource\.query)\b/.test(caller)
    ? source.host()?.isUnderLock()
    : /(?:EntityPersistExecutor|EntityManager\.clear)\b/.test(caller);
  return joins ? lent(current) : undefined;
}

function callersOf(asked: () => unknown): string {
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
