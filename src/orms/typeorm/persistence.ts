// The transactions that TypeORM begins by itself.
import type { DataSource, EntityManager, QueryRunner } from 'typeorm';
import type { Source } from './driver';
import { asQueryRunner, asRunner, runnerOf } from './runner';
import { releaseBeforeHooks } from './runner-hooks';
import { temporaryRunner } from './temporary-runner';

type Method<Self> = (this: Self, ...args: unknown[]) => Promise<unknown>;
type Work = (runner: QueryRunner) => Promise<unknown>;

const METHODS = ['save', 'remove', 'softRemove', 'recover'] as const;

/** Parallel ones take turns, and had no time limit before. An attempt changes the entities, so there is only one. */
const ONE_PATIENT_ATTEMPT = { waitMs: Infinity, retry: false } as const;

function optsOut(args: readonly unknown[]): boolean {
  return args.length > 1 && (args.at(-1) as { transaction?: unknown } | undefined)?.transaction === false;
}

/**
 * Runs an operation that would begin a transaction on the runner. It gets one of the library instead where it may wait
 * for its own callers, and on SQLite, where its rollback would undo the statements of everybody else.
 */
export function runPlainly(source: Source, runner: QueryRunner, work: Work): Promise<unknown> {
  const host = source.host();
  const shared = source.driver.singleConnection;
  // One that is open on SQLite's runner was started by hand, and is joined.
  if (host && !host.current() && (shared ? !runner.isTransactionActive : host.checksStatements())) {
    return host.transact({ ...ONE_PATIENT_ATTEMPT, plain: true }, (link) => work(asQueryRunner(runnerOf(link))));
  }
  return shared ? work(runner) : releaseBeforeHooks(asRunner(runner), () => work(runner));
}

/** These methods begin a transaction of their own. Under a lock it must take the guards, like any other. */
export function guardPersistence(dataSource: DataSource, manager: EntityManager, source: Source): void {
  for (const name of METHODS) {
    const original = manager[name] as Method<EntityManager>;
    const guarded: Method<EntityManager> = function (...args) {
      const host = source.host();
      if (!host || host.current()) return original.apply(this, args);
      if (optsOut(args)) {
        if (!host.checksStatements() || source.driver.singleConnection) return original.apply(this, args);
        // The runner that TypeORM would make could not be told from the user's own.
        const runner = temporaryRunner(dataSource);
        return original.apply(runner.manager, args).finally(() => runner.release());
      }
      if (host.isUnderLock()) return host.transact(ONE_PATIENT_ATTEMPT, () => original.apply(this, args));
      return runPlainly(source, dataSource.createQueryRunner(), (runner) => original.apply(runner.manager, args));
    };
    Object.assign(manager, { [name]: guarded });
  }
}
