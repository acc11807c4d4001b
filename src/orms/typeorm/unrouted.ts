import type { QueryRunner } from 'typeorm';
import { PropagationError } from '../../errors';
import type { Source } from './driver';

/**
 * A manager or a query builder that was made before the adapter, or with `new`, is out of its reach. It asks the
 * DataSource for a runner just as the user would, and only the stack tells them apart. Returns nothing for the user.
 */
export function runnerForUnrouted(current: QueryRunner, asked: () => unknown, source: Source): QueryRunner | undefined {
  const trace = { stack: '' };
  Error.captureStackTrace(trace, asked);
  const caller = String(trace.stack).split('\n')[1] ?? '';
  if (/EntityManager\.transaction\b/.test(caller)) {
    throw new PropagationError(
      'This EntityManager was made before typeormDatabase(dataSource), so its transaction() would commit apart from ' +
        'the current one. Use dataSource.transaction(), or call typeormDatabase() before createEntityManager().',
    );
  }
  const joins = /\bobtainQueryRunner\b/.test(caller)
    ? source.host()?.isUnderLock()
    : /(?:EntityPersistExecutor|EntityManager\.clear)\b/.test(caller);
  return joins ? lent(current) : undefined;
}

/** For an operation that takes the runner for its own, and so would release it. */
export function lent(current: QueryRunner): QueryRunner {
  const keep = (): Promise<void> => Promise.resolve();
  return new Proxy(current, { get: (runner, name) => (name === 'release' ? keep : Reflect.get(runner, name)) });
}
