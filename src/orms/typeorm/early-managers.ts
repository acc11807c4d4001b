import type { QueryRunner } from 'typeorm';
import { PropagationError } from '../../errors';

/**
 * A manager that was made before the adapter is out of its reach, and asks the DataSource for a runner just as the user
 * would. Only the stack tells the two apart. Returns the runner for such a manager, and nothing for the user.
 */
export function runnerForEarlyManager(current: QueryRunner, asked: () => unknown): QueryRunner | undefined {
  const trace = { stack: '' };
  Error.captureStackTrace(trace, asked);
  const caller = String(trace.stack).split('\n')[1] ?? '';
  if (/EntityManager\.transaction\b/.test(caller)) {
    throw new PropagationError(
      'This EntityManager was made before typeormDatabase(dataSource), so its transaction() would commit apart from ' +
        'the current one. Use dataSource.transaction(), or call typeormDatabase() before createEntityManager().',
    );
  }
  return /(?:EntityPersistExecutor|EntityManager\.clear)\b/.test(caller) ? lent(current) : undefined;
}

/** For an operation that takes the runner for its own, and so would release it. */
export function lent(current: QueryRunner): QueryRunner {
  const keep = (): Promise<void> => Promise.resolve();
  return new Proxy(current, { get: (runner, name) => (name === 'release' ? keep : Reflect.get(runner, name)) });
}
