import type { QueryRunner } from 'typeorm';
import { keepsSnapshot, type Isolation } from '../../contracts/control';
import type { DatabaseHost, ForeignTransaction, Snapshot } from '../../contracts/host';
import type { Begun } from '../../sql/dialects';
import {
  boundaryIn,
  isRead,
  isRollback,
  runsRoutine,
  savepointCommandsIn,
  takesSnapshot,
} from '../../sql/statement-text';
import { start } from '../../support/promises';
import { writesIn, type Driver } from './driver';
import { onNextUse } from './driver-connection';
import { asRunner, clientOf, linkOf, type Runner } from './runner';

/** What `startTransaction` sends. TypeORM 0.3.20 counts the transaction as begun before that, and later ones after. */
const OPENING = /^(?:(?:START|BEGIN) TRANSACTION|SET TRANSACTION ISOLATION LEVEL [A-Z ]+)$/;
/** The runner counts these itself. */
const OF_TYPEORM = /^typeorm_\d+$/i;

const started = new WeakMap<Runner, HandStarted>();

export class HandStarted implements Begun, ForeignTransaction, Snapshot {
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
  /** The names that the user has set with SQL, newest last. */
  readonly savepoints = new Set<string>();
  #begin: 'unsent' | 'sent' | 'answered' = 'unsent';
  #forbidden: Error | undefined;
  #keepsSnapshot: Promise<boolean> | undefined;

  constructor(
    private readonly runner: Runner,
    private readonly driver: Driver,
    public isolation: Isolation | undefined,
    /** Begun with SQL, unknown to TypeORM. */
    readonly raw: boolean,
    private readonly lostKey: (() => Error | undefined) | undefined,
  ) {
    started.set(runner, this);
    this.inheritOpenTransaction();
  }

  get startedAt(): number {
    return this.implicit ? this.snapshotAt : this.#notedAt;
  }

  /** Where the server can be asked whether a write is pending, `OwnSession` does that. */
  get open(): boolean {
    return !this.driver.status && (this.abandoned || this.isUnderWay);
  }

  get isUnderWay(): boolean {
    const { runner } = this;
    const active = this.raw ? !this.rawEnded : runner.isTransactionActive;
    return started.get(runner) === this && active && !runner.isReleased && (linkOf(runner)?.state ?? 'open') === 'open';
  }

  isOpening(sql: unknown): boolean {
    return this.starting && OPENING.test(String(sql));
  }

  noteStatement(): void {
    this.snapshotAt = Math.min(this.snapshotAt, performance.now());
  }

  forbidCommit(error: Error): void {
    this.#forbidden ??= error;
  }

  get forbidden(): Error | undefined {
    return this.#forbidden;
  }

  /** Why the calling code may only roll it back, if that is so. */
  refusal(): Error | undefined {
    return this.implicit ? undefined : (this.lostKey?.() ?? this.#forbidden);
  }

  /** Call it before BEGIN, which on PostgreSQL leaves an open transaction as it is. */
  inheritOpenTransaction(): void {
    if (clientOf(this.runner) && this.driver.status?.outlastsBegin?.(this.runner)) this.snapshotAt = -Infinity;
  }

  /** Returns a promise under a lock. `opens`: this very SQL begins the transaction. */
  admit(sql: string, host: DatabaseHost | undefined, opens: boolean): Promise<void> | undefined {
    if (this.isOpening(sql)) {
      if (!sql.startsWith('SET')) this.#begin = 'sent';
      return undefined;
    }
    const refusal = this.refusal();
    if (refusal && !isRollback(sql)) return Promise.reject(refusal);
    // A subscriber's statement may come before BEGIN.
    if (!opens && (this.raw || this.#begin !== 'unsent' || this.runner.transactionDepth > 0)) this.noteStatement();
    if (!host?.isUnderLock()) return undefined;
    return start(() => {
      if (writesIn(this.driver, sql)) host.foreignWrite(this);
      return Promise.resolve(isRead(sql) ? host.foreignRead(this, this) : undefined);
    });
  }

  /** MySQL refuses a level once the transaction has begun, and does not tell the one that it has. So the worst is assumed. */
  setIsolation(named: Isolation | undefined): void {
    const isInTime = this.starting || this.implicit || !this.driver.hasGuard;
    this.isolation = (isInTime ? named : undefined) ?? this.isolation ?? 'REPEATABLE READ';
    this.#keepsSnapshot = undefined;
  }

  /** On MySQL the level is set before BEGIN, for the next transaction. A subscriber's statement may be that. */
  noteIfLevelUsedUp(sql: string): void {
    if (!this.starting || this.#begin === 'answered' || keepsSnapshot(this.isolation)) return;
    if (!this.isOpening(sql) && takesSnapshot(sql)) this.isolation = undefined;
  }

  noteIfRestarted(sql: string): void {
    if (this.starting || !(boundaryIn(sql) ?? runsRoutine(sql))) return;
    this.mayHaveRestarted = true;
    this.#keepsSnapshot = undefined;
  }

  noteSavepoints(sql: string): void {
    for (const { command, name } of /savepoint|release/i.test(sql) ? savepointCommandsIn(sql) : []) {
      if (command !== 'rollback') this.savepoints.delete(name);
      if (command === 'savepoint' && !OF_TYPEORM.test(name)) this.savepoints.add(name);
    }
  }

  /** For BEGIN, or the SQL that sets its level. */
  noteAnswer(opening: string): void {
    if (!opening.startsWith('SET')) this.#begin = 'answered';
    if (this.driver.singleConnection) return;
    onNextUse(this.runner, (sql) => {
      if (this.isOpening(sql)) return;
      this.noteStatement();
      linkOf(this.runner)?.touch?.();
    });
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
export function unjoined(runner: Runner): HandStarted | undefined {
  const transaction = started.get(runner);
  return transaction?.isUnderWay && !linkOf(runner) ? transaction : undefined;
}

/** Whether the runner has a transaction, whoever began it, or is left from one of the library. */
export function isInTransaction(runner: QueryRunner): boolean {
  return runner.isTransactionActive || Boolean(linkOf(runner) ?? unjoined(asRunner(runner)));
}
