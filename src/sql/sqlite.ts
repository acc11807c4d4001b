import { setTimeout as sleep } from 'node:timers/promises';
import type {
  BeginRequest,
  Fault,
  GuardRequest,
  GuardResult,
  Isolation,
  TransactionControl,
} from '../contracts/control';
import type { ResultTable, TableName } from '../contracts/result-table';
import { StaleSnapshotError } from '../errors';
import { errorChain } from '../support/error-chain';
import { quote } from '../support/quote';
import type { SqlChannel } from './sql-channel';
import { SqliteResults } from './sqlite-results';
import { StandardControl } from './standard-control';

const MAY_ROLL_BACK = /^SQLITE_(FULL|IOERR|NOMEM|INTERRUPT)/;
const POLL_MS = 2;

export interface SqliteChannel extends SqlChannel {
  /** How long the user lets a statement wait for another process. */
  readonly busyTimeoutMs: number;
  /** Runs a statement that needs a lock on the file, without blocking the event loop for it. */
  attempt(statement: string): Promise<'done' | 'busy' | 'stale'>;
  /** Undefined where the driver cannot tell. */
  inTransaction(): boolean | undefined;
}

export function isSqliteBusy(error: unknown): boolean {
  return errorChain(error).some(({ code }) => String(code).startsWith('SQLITE_BUSY'));
}

/** SQLite has one write lock for the whole file, and it is the guard of every key. */
export class SqliteControl extends StandardControl implements TransactionControl {
  private readOnly = false;
  private writeLocked = false;

  constructor(
    protected override readonly sql: SqliteChannel,
    /** Whether the user has sent BEGIN. */
    private open = false,
    private level?: Isolation,
  ) {
    super(sql);
  }

  async begin({ readOnly, guard, isolation }: BeginRequest): Promise<GuardResult> {
    // Also with no key yet: one that comes later might not get to upgrade a transaction that has read.
    const immediate = !readOnly || guard !== undefined;
    if ((await this.sql.attempt(immediate ? 'BEGIN IMMEDIATE' : 'BEGIN')) !== 'done') return 'busy';
    this.open = true;
    this.writeLocked = immediate;
    this.level = isolation;
    this.readOnly = readOnly;
    if (readOnly) await this.refuseWrites(true);
    return 'held';
  }

  async guard({ keys: [key = ''] }: GuardRequest): Promise<GuardResult> {
    const result = this.writeLocked ? 'done' : await this.upgrade();
    if (result === 'busy') return 'busy';
    if (result === 'stale') {
      const message =
        `${quote(key)} was asked for in a transaction that had read before another process wrote, and SQLite cannot ` +
        'move its snapshot forward. Take the key on the outermost call, or before the first read.';
      throw new StaleSnapshotError(message, { key });
    }
    this.writeLocked = true;
    return 'held';
  }

  isolation(): Promise<Isolation> {
    return Promise.resolve(this.level ?? 'SERIALIZABLE');
  }

  /** SQLite grants the write lock only to a transaction whose snapshot is the newest. */
  keepsSnapshot(): Promise<boolean> {
    return Promise.resolve(false);
  }

  async commit(): Promise<boolean> {
    // Without WAL, COMMIT waits for the readers in other processes. The last try reports its own error.
    const deadline = performance.now() + this.sql.busyTimeoutMs;
    let done: boolean;
    do {
      done = (await this.sql.attempt('COMMIT')) === 'done';
      if (!done) await sleep(POLL_MS);
      // The one connection may have another call's transaction by now.
      if (!done && !this.open) throw new Error('The transaction was rolled back while its COMMIT waited for a reader.');
    } while (!done && performance.now() < deadline);
    if (!done) await this.sql.run(['COMMIT']);
    this.open = false;
    return true;
  }

  async rollback(): Promise<void> {
    const { open } = this;
    this.open = false;
    // After its COMMIT, a listener may have begun another.
    if (this.sql.inTransaction() ?? open) await this.sql.run(['ROLLBACK']);
  }

  cleanUp(): Promise<void> | undefined {
    return this.readOnly ? this.refuseWrites(false) : undefined;
  }

  results(table: TableName): ResultTable {
    return new SqliteResults(this.sql, table);
  }

  /** A full disk, ON CONFLICT ROLLBACK and RAISE(ROLLBACK) end the transaction, and later statements would autocommit. */
  classify(error: unknown): Fault {
    const survived = this.sql.inTransaction() ?? !MAY_ROLL_BACK.test(this.sql.codeOf(error) ?? '');
    return survived ? 'refused' : 'rolled-back';
  }

  /** Inside a transaction, BEGIN IMMEDIATE takes the write lock first and only then finds that it cannot begin. */
  private async upgrade(): Promise<'done' | 'busy' | 'stale'> {
    if (this.readOnly) await this.refuseWrites(false);
    try {
      return await this.sql.attempt('BEGIN IMMEDIATE');
    } catch (error) {
      if (String(error).includes('within a transaction')) return 'done';
      throw error;
    } finally {
      if (this.readOnly) await this.refuseWrites(true);
    }
  }

  private async refuseWrites(refuse: boolean): Promise<void> {
    await this.sql.run([`PRAGMA query_only = ${Number(refuse)}`]);
  }
}
