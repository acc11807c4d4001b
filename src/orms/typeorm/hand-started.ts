import type { DataSource } from 'typeorm';
import type { Isolation } from '../../contracts/control';
import type { DatabaseHost, ForeignTransaction, Snapshot, TransactionLink } from '../../contracts/database';
import { PropagationError } from '../../errors';
import { isolationNamedIn, isRead, isWrite, leavesOpen, setsIsolation } from '../../sql/statement-text';
import { deferred } from '../../support/promises';
import { checkStatements } from './autocommit';
import type { Begun, Driver } from './driver';
import { defaultIsolation, linkOf, type Runner } from './runner';
import { RunnerConnection } from './runner-connection';

interface Source {
  readonly driver: Driver;
  readonly host: () => DatabaseHost | undefined;
}

const started = new WeakMap<Runner, HandStarted>();

class HandStarted implements Begun, ForeignTransaction, Snapshot {
  readonly startedAt = performance.now();
  snapshotAt = Infinity;
  /** While TypeORM's own COMMIT or ROLLBACK, with its subscribers, is under way. */
  ending: Promise<unknown> | undefined;
  rawEnded = false;
  #keepsSnapshot: Promise<boolean> | undefined;

  constructor(
    private readonly runner: Runner,
    private readonly driver: Driver,
    public isolation: Isolation | undefined,
    /** Begun with SQL, unknown to TypeORM. */
    readonly raw: boolean,
  ) {}

  get open(): boolean {
    const { runner } = this;
    const active = this.raw ? !this.rawEnded : runner.isTransactionActive;
    return started.get(runner) === this && active && !runner.isReleased && (linkOf(runner)?.state ?? 'open') === 'open';
  }

  async keepsSnapshot(): Promise<boolean> {
    const { driver, runner } = this;
    return !driver.singleConnection && (this.#keepsSnapshot ??= driver.open(runner, this).control.keepsSnapshot());
  }
}

/** The runner's transaction, while it is open and no call has joined it. */
function unjoined(runner: Runner): HandStarted | undefined {
  const transaction = started.get(runner);
  return transaction?.open && !linkOf(runner) ? transaction : undefined;
}

/** Has the runner's statements checked, and tells the library of those in a transaction that the user starts. */
export function watchRunner(runner: Runner, source: Source): void {
  if ('watchedForLocks' in runner) return;
  const { startTransaction } = runner;
  let nextIsolation: Isolation | undefined;
  const noteStart = (isolation: Isolation | undefined, raw: boolean): void => {
    if (!started.has(runner)) watchTransactions(runner, source.host);
    started.set(runner, new HandStarted(runner, source.driver, isolation ?? nextIsolation, raw));
    nextIsolation = undefined;
  };
  checkStatements(runner, source.host, (sql) => {
    const current = unjoined(runner);
    if (setsIsolation(sql)) {
      // MySQL does not tell the level of an open transaction, so after a change of the session's the worst is assumed.
      const named = isolationNamedIn(sql) as Isolation | undefined;
      if (current) current.isolation = named ?? current.isolation ?? 'REPEATABLE READ';
      else nextIsolation = named;
    }
    const open = runner.isTransactionActive ? undefined : leavesOpen(sql);
    if (open && !current) noteStart(undefined, true);
    else if (open === false && current) current.rawEnded = true;
  });
  const startWatched: Runner['startTransaction'] = async (level) => {
    if (runner.isTransactionActive || linkOf(runner)) return startTransaction.call(runner, level);
    noteStart((level as Isolation | undefined) ?? defaultIsolation(runner.connection), false);
    await startTransaction.call(runner, level);
  };
  Object.assign(runner, { watchedForLocks: true, startTransaction: startWatched });
}

function watchTransactions(runner: Runner, hostOf: Source['host']): void {
  const { query, stream, commitTransaction, rollbackTransaction } = runner;
  const watched = async <T>(sql: string, send: () => Promise<T>): Promise<T> => {
    const transaction = unjoined(runner);
    if (!transaction || (runner.transactionDepth === 0 && !transaction.raw)) return send();
    transaction.snapshotAt = Math.min(transaction.snapshotAt, performance.now());
    const host = hostOf();
    if (!host?.isUnderLock()) return send();
    if (isWrite(sql)) host.foreignWrite(transaction);
    if (isRead(sql)) await host.foreignRead(transaction);
    return send();
  };
  const ending = (end: () => Promise<void>) => (): Promise<void> => {
    const transaction = unjoined(runner);
    if (!transaction) return end.call(runner);
    const ended = deferred();
    transaction.ending = ended.promise;
    return end.call(runner).finally(() => {
      transaction.ending = undefined;
      ended.resolve();
    });
  };
  Object.assign<Runner, Partial<Runner>>(runner, {
    query: (...args) => watched(args[0], () => query.apply(runner, args)),
    stream: (...args) => watched(args[0], () => stream.apply(runner, args)),
    commitTransaction: ending(commitTransaction),
    rollbackTransaction: ending(rollbackTransaction),
  });
}

/** Ties locks and hooks to a transaction that the user began, until the user commits, rolls back or releases. */
export function adoptRunner(
  dataSource: DataSource,
  driver: Driver,
  runner: Runner,
  host: DatabaseHost,
): TransactionLink {
  const { isolation, snapshotAt = -Infinity, ending } = started.get(runner) ?? {};
  if (ending) {
    throw new PropagationError(
      "The transaction option names a transaction that TypeORM is ending already. Join it earlier, as in an entity's " +
        'subscriber, or begin it with withTransaction().',
    );
  }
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
    isolation,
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
  const adopted = host.adopt(connection, snapshotAt === Infinity, snapshotAt);
  return adopted.link;
}
