import type { QueryRunner } from 'typeorm';
import type { Isolation } from '../../contracts/control';
import type { DatabaseHost, ForeignTransaction, Snapshot } from '../../contracts/database';
import type { Begun } from '../../sql/dialects';
import {
  boundaryIn,
  isImplicitCommit,
  isolationNamedIn,
  isRead,
  isWrite,
  isWriteOrDdl,
  leavesOpen,
  mayEndTransaction,
  setsAutocommit,
  setsIsolation,
  takesSnapshot,
} from '../../sql/statement-text';
import { deferred, start } from '../../support/promises';
import { checkStatements } from './autocommit';
import type { Driver, Source } from './driver';
import { onNextUse } from './driver-connection';
import { forbidReplay } from './replay';
import { asQueryRunner, asRunner, defaultIsolation, linkOf, type Runner } from './runner';
import { RunnerHooks } from './runner-hooks';

/** What `startTransaction` sends. TypeORM 0.3.20 counts the transaction as begun before that, and later ones after. */
const OPENING = /^(?:(?:START|BEGIN) TRANSACTION|SET TRANSACTION ISOLATION LEVEL [A-Z ]+)$/;

const started = new WeakMap<Runner, HandStarted>();

class HandStarted implements Begun, ForeignTransaction, Snapshot {
  readonly #notedAt = performance.now();
  /** With autocommit off, it begins at its first statement. */
  implicit = false;
  snapshotAt = Infinity;
  /** While TypeORM's own COMMIT or ROLLBACK, with its subscribers, is under way. */
  ending: Promise<unknown> | undefined;
  rawEnded = false;
  mayHaveRestarted = false;
  /** Its runner was released while it was open, so it has not ended in time for anyone. */
  abandoned = false;
  /** Until `startTransaction` has returned. */
  starting = false;
  #beginSent = false;
  #keepsSnapshot: Promise<boolean> | undefined;

  constructor(
    private readonly runner: Runner,
    private readonly driver: Driver,
    public isolation: Isolation | undefined,
    /** Begun with SQL, unknown to TypeORM. */
    readonly raw: boolean,
  ) {}

  get startedAt(): number {
    return this.implicit ? this.snapshotAt : this.#notedAt;
  }

  get open(): boolean {
    const { runner } = this;
    if (this.abandoned) return true;
    const active = this.raw ? !this.rawEnded : runner.isTransactionActive;
    return started.get(runner) === this && active && !runner.isReleased && (linkOf(runner)?.state ?? 'open') === 'open';
  }

  noteStatement(): void {
    this.snapshotAt = Math.min(this.snapshotAt, performance.now());
  }

  /** Returns a promise under a lock. `opens`: this very SQL begins the transaction. */
  admit(sql: string, host: DatabaseHost | undefined, opens: boolean): Promise<void> | undefined {
    if (this.starting && OPENING.test(sql)) return void (this.#beginSent ||= !sql.startsWith('SET'));
    // A subscriber's statement may come before BEGIN.
    if (!opens && (this.raw || this.#beginSent || this.runner.transactionDepth > 0)) this.noteStatement();
    if (!host?.isUnderLock()) return undefined;
    return start(() => {
      if (this.driver.commitsDdl ? isWrite(sql) : isWriteOrDdl(sql)) host.foreignWrite(this);
      return Promise.resolve(isRead(sql) ? host.foreignRead(this) : undefined);
    });
  }

  /** MySQL refuses a level once the transaction has begun, and does not tell the one that it has. So the worst is assumed. */
  setIsolation(named: Isolation | undefined): void {
    const isInTime = this.starting || this.implicit || !this.driver.hasGuard;
    this.isolation = (isInTime ? named : undefined) ?? this.isolation ?? 'REPEATABLE READ';
    this.#keepsSnapshot = undefined;
  }

  noteIfRestarted(sql: string): void {
    if (this.starting || !(boundaryIn(sql) ?? (mayEndTransaction(sql) && !isImplicitCommit(sql)))) return;
    this.mayHaveRestarted = true;
    this.#keepsSnapshot = undefined;
  }

  /** Call it once BEGIN has been answered. */
  watchDriver(): void {
    if (!this.driver.singleConnection) onNextUse(this.runner, () => this.noteStatement());
  }

  async keepsSnapshot(): Promise<boolean> {
    const { driver, runner } = this;
    return !driver.singleConnection && (this.#keepsSnapshot ??= driver.open(runner, this).control.keepsSnapshot());
  }
}

export function handStartedOn(runner: Runner): HandStarted | undefined {
  return started.get(runner);
}

/** The runner's transaction, while it is open and no call has joined it. */
function unjoined(runner: Runner): HandStarted | undefined {
  const transaction = started.get(runner);
  return transaction?.open && !linkOf(runner) ? transaction : undefined;
}

/** Whether the runner has a transaction, whoever began it, or is left from one of the library. */
export function isInTransaction(runner: QueryRunner): boolean {
  return runner.isTransactionActive || Boolean(linkOf(runner) ?? unjoined(asRunner(runner)));
}

/** Has the runner's statements checked, and tells the library of those in a transaction that the user starts. */
export function watchRunner(runner: Runner, source: Source): void {
  if ('watchedForLocks' in runner) return;
  const { startTransaction } = runner;
  let nextIsolation: Isolation | undefined;
  let commitsByHand = false;
  let hooks: RunnerHooks | undefined;
  const noteStart = (isolation: Isolation | undefined, raw: boolean): HandStarted => {
    if (!hooks) watchEndings(runner);
    hooks ??= new RunnerHooks(runner, source);
    const transaction = new HandStarted(runner, source.driver, isolation ?? nextIsolation, raw);
    started.set(runner, transaction);
    nextIsolation = undefined;
    return transaction;
  };
  // In a transaction of the library it would also wait at the gate for the statement that failed.
  forbidReplay(runner, () => Boolean(linkOf(runner) ?? source.host()?.isUnderLock()));
  const watch = (sql: string): void => {
    const current = unjoined(runner);
    if (setsIsolation(sql)) {
      const named = isolationNamedIn(sql) as Isolation | undefined;
      if (current) current.setIsolation(named);
      else nextIsolation = named;
    } else if (!current && !leavesOpen(sql) && nextIsolation?.startsWith('READ ')) {
      // The statement may use the level up.
      nextIsolation = undefined;
    }
    current?.noteIfRestarted(sql);
    const automatic = setsAutocommit(sql);
    commitsByHand = automatic === undefined ? commitsByHand : !automatic;
    const open = runner.isTransactionActive ? undefined : (leavesOpen(sql) ?? (automatic ? false : undefined));
    if (open && !current) noteStart(undefined, true).snapshotAt = takesSnapshot(sql) ? performance.now() : Infinity;
    else if (open === false && current) current.rawEnded = true;
    if (commitsByHand && !runner.isTransactionActive && !unjoined(runner)) noteStart(undefined, true).implicit = true;
  };
  checkStatements(
    runner,
    source,
    () => isInTransaction(asQueryRunner(runner)),
    () => {
      const transaction = unjoined(runner);
      if (transaction) transaction.abandoned = true;
      return transaction !== undefined;
    },
  );
  const { query, stream } = runner;
  const watched = <T>(sql: string, send: () => Promise<T>): Promise<T> => {
    if (linkOf(runner)) return send();
    const before = unjoined(runner);
    const sendWatched = (): Promise<T> => {
      watch(sql);
      const begun = unjoined(runner);
      if (!begun || begun === before) return send();
      const answer = begun.admit(sql, source.host(), true)?.then(send) ?? send();
      return answer.then((result) => (begun.watchDriver(), result));
    };
    return before?.admit(sql, source.host(), false)?.then(sendWatched) ?? sendWatched();
  };
  const failed = (error: unknown): never => {
    hooks?.noteFailure(error);
    throw error;
  };
  const startWatched: Runner['startTransaction'] = async (level) => {
    const send = (): Promise<void> => startTransaction.call(runner, level);
    if (runner.isTransactionActive || linkOf(runner)) return hooks ? hooks.setSavepoint(send) : send();
    const transaction = noteStart((level as Isolation | undefined) ?? defaultIsolation(runner.connection), false);
    hooks?.begin();
    transaction.starting = true;
    await send().finally(() => (transaction.starting = false));
    transaction.watchDriver();
  };
  // From the start, since the user may bind these methods at any time.
  Object.assign<Runner, Partial<Runner> & object>(Object.assign(runner, { watchedForLocks: true }), {
    startTransaction: startWatched,
    query: (...args) =>
      watched(args[0], () => (hooks ? query.apply(runner, args).catch(failed) : query.apply(runner, args))),
    stream: (...args) => watched(args[0], () => stream.apply(runner, args)),
  });
}

function watchEndings(runner: Runner): void {
  const { commitTransaction, rollbackTransaction } = runner;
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
    commitTransaction: ending(commitTransaction),
    rollbackTransaction: ending(rollbackTransaction),
  });
}
