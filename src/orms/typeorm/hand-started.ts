import type { DataSource } from 'typeorm';
import type { Isolation } from '../../contracts/control';
import type { DatabaseHost, TransactionLink } from '../../contracts/database';
import { isWrite } from '../../sql/statement-text';
import { checkStatements } from './autocommit';
import type { Begun, Driver } from './driver';
import { defaultIsolation, linkOf, type Runner } from './runner';
import { RunnerConnection } from './runner-connection';

interface HandStarted extends Begun {
  readonly startedAt: number;
  readonly open: boolean;
  fresh: boolean;
}

const started = new WeakMap<Runner, HandStarted>();

/** Has the runner's statements checked, and tells the library of each write in a transaction that the user starts. */
export function watchRunner(runner: Runner, host: () => DatabaseHost | undefined): void {
  if ('watchedForLocks' in runner) return;
  const { startTransaction } = runner;
  checkStatements(runner, host);
  const startWatched: Runner['startTransaction'] = async (level) => {
    if (runner.isTransactionActive || linkOf(runner)) return startTransaction.call(runner, level);
    if (!started.has(runner)) watchStatements(runner, host);
    const transaction: HandStarted = {
      startedAt: performance.now(),
      isolation: (level as Isolation | undefined) ?? defaultIsolation(runner.connection),
      fresh: true,
      get open() {
        return (
          started.get(runner) === transaction && runner.isTransactionActive && !runner.isReleased && !linkOf(runner)
        );
      },
    };
    started.set(runner, transaction);
    await startTransaction.call(runner, level);
  };
  Object.assign(runner, { watchedForLocks: true, startTransaction: startWatched });
}

function watchStatements(runner: Runner, host: () => DatabaseHost | undefined): void {
  const { query, stream } = runner;
  runner.query = async (sql, ...rest) => {
    const transaction = started.get(runner);
    if (transaction?.open && runner.transactionDepth > 0) {
      transaction.fresh = false;
      if (isWrite(sql)) host()?.foreignWrite(transaction);
    }
    return query.call(runner, sql, ...rest);
  };
  runner.stream = (...args) => {
    Object.assign(started.get(runner) ?? {}, { fresh: false });
    return stream.apply(runner, args);
  };
}

/** Ties locks and hooks to a transaction that the user began, until the user commits, rolls back or releases. */
export function adoptRunner(
  dataSource: DataSource,
  driver: Driver,
  runner: Runner,
  host: DatabaseHost,
): TransactionLink {
  const { release } = runner;
  let bound = true;
  let rollingBack = false;
  // Only once: a hook may begin the runner's next transaction.
  const unbind = (): void => {
    if (bound) connection.unbind();
    bound = false;
  };
  const rollback = (): Promise<void> => {
    rollingBack = true;
    return adopted.rollback().then(unbind);
  };
  const connection: RunnerConnection = RunnerConnection.open(dataSource, driver, runner, {
    isolation: started.get(runner)?.isolation,
    commit: () =>
      adopted.commit().finally(() => {
        if (adopted.link.state === 'committed') unbind();
        else if (bound) runner.isTransactionActive = true;
      }),
    rollback,
    release: () => rollback().then(() => release.call(runner)),
    handedBack() {
      // After a failure the runner stays bound, for the rollbackTransaction() that callers then send.
      if (rollingBack || adopted.link.state === 'committed') unbind();
    },
  });
  const adopted = host.adopt(connection, started.get(runner)?.fresh ?? false);
  return adopted.link;
}
