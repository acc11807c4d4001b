import type { EntityManager } from 'typeorm';
import type { TransactionLink } from '../../contracts/connection';
import { asQueryRunner, runnerOf } from './runner';

type Method = (...args: unknown[]) => unknown;

const SENDING = new Set<unknown>([
  'query',
  'stream',
  'connect',
  'startTransaction',
  'commitTransaction',
  'rollbackTransaction',
]);

/**
 * The manager for the callback of `transaction()`. A savepoint gets its own, since that is all that ties a callback
 * with no async context to it. Code that `isInside` the transaction sees the runner that the subscribers see.
 */
export function managerFor(link: TransactionLink, isInside: () => boolean): EntityManager {
  const runner = asQueryRunner(runnerOf(link));
  const shared = runner.manager;
  const refusal = link.refusalForHandle?.();
  if (!refusal) return shared;
  const manager = runner.connection.createEntityManager(runner);
  // A new manager makes itself that of its runner.
  Object.assign(runner, { manager: shared });
  const unlessRefused =
    (method: Method): Method =>
    (...args) => {
      const error = refusal();
      return error ? Promise.reject(error) : method(...args);
    };
  const checked = new Proxy(runner, {
    get(target, name) {
      if (name === 'manager') return manager;
      const value: unknown = Reflect.get(target, name);
      return SENDING.has(name) ? unlessRefused((value as Method).bind(target)) : value;
    },
  });
  const build = manager.createQueryBuilder.bind(manager) as Method;
  return Object.defineProperties(manager, {
    queryRunner: { get: () => (isInside() ? runner : checked) },
    transaction: { value: unlessRefused(manager.transaction as Method), writable: true },
    // A repository passes the runner that it was made with.
    createQueryBuilder: {
      value: (...args: unknown[]) => build(...args.map((each) => (each === runner ? manager.queryRunner : each))),
      writable: true,
    },
  });
}
