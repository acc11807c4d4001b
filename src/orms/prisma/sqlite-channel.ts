import { givesAnswer, type SqlResult } from '../../sql/sql-channel';
import type { SqliteChannel } from '../../sql/sqlite';
import { originalCode } from './error-codes';
import type { Client, DriverAdapter } from './internals';
import { logQuery } from './query-log';

/** The database object of better-sqlite3. */
export interface Handle {
  readonly name: string;
  readonly open: boolean;
  readonly inTransaction: boolean;
  exec(sql: string): unknown;
  prepare(sql: string): { all(): SqlResult['rows'] };
  pragma(sql: string, options: { simple: true }): unknown;
}

/** Prisma logs these itself, when its own transaction ends. */
const END = /^(COMMIT|ROLLBACK)$/;

/** The library's own SQL, past Prisma. Its errors are worded as Prisma's are. */
export function sqliteChannel(client: Client, adapter: DriverAdapter): SqliteChannel {
  const handle = adapter.client as Handle;
  const busyTimeout = (): number => Number(handle.pragma('busy_timeout', { simple: true }));

  /** Fails at once if the file is locked, where waiting would block the event loop. */
  const exec = (sql: string): SqlResult => {
    let rows: SqlResult['rows'] = [];
    const startedAt = performance.now();
    const timeout = busyTimeout();
    handle.exec('PRAGMA busy_timeout = 0');
    try {
      if (givesAnswer(sql)) rows = handle.prepare(sql).all();
      else handle.exec(sql);
    } catch (error) {
      adapter.onError(error);
    } finally {
      handle.exec(`PRAGMA busy_timeout = ${timeout}`);
    }
    if (!END.test(sql)) logQuery(client, sql, startedAt);
    return { rows };
  };

  return {
    get busyTimeoutMs() {
      return busyTimeout();
    },
    codeOf: originalCode,
    inTransaction: () => handle.inTransaction,
    async run(statements) {
      return statements.map(exec).at(-1) ?? { rows: [] };
    },
    async attempt(sql) {
      try {
        exec(sql);
        return 'done';
      } catch (error) {
        if (!isBusy(error)) throw error;
        return originalCode(error) === 'SQLITE_BUSY_SNAPSHOT' ? 'stale' : 'busy';
      }
    },
  };
}

const needingTransaction = new WeakMap<Handle, boolean>();

/** While it is on, Prisma's statements are refused outside a transaction. */
export function needTransaction(handle: Handle, on: boolean): void {
  if (!needingTransaction.has(handle)) {
    const { prepare } = handle;
    handle.prepare = (sql) => {
      if (needingTransaction.get(handle) && !handle.inTransaction) throw new Error('SQLite has rolled back.');
      return prepare.call(handle, sql);
    };
  }
  needingTransaction.set(handle, on);
}

export function isBusy(error: unknown): boolean {
  return originalCode(error)?.startsWith('SQLITE_BUSY') ?? false;
}
