import { promisify } from 'node:util';
import { QueryFailedError, type DataSource } from 'typeorm';
import { givesAnswer, type SqlResult } from '../../sql/sql-channel';
import { isSqliteBusy, type SqliteChannel } from '../../sql/sqlite';
import { errorChain } from '../../support/error-chain';
import { logged } from './logged';
import { asQueryRunner, type Runner } from './runner';

type Rows = SqlResult['rows'];

/** The database object of better-sqlite3, sql.js or sqlite3. */
interface Handle {
  readonly inTransaction?: boolean;
  exec(sql: string, callback?: (error: Error | null) => void): unknown;
  prepare(sql: string): { all(): Rows };
  all(sql: string, callback: (error: Error | null, rows: Rows) => void): unknown;
  pragma(sql: string, options?: { simple: true }): unknown;
}

interface Binding {
  /** Fails at once if the file is locked, where waiting would block the event loop. */
  exec(handle: Handle, sql: string): unknown;
  query(handle: Handle, sql: string): Rows | Promise<Rows>;
  inTransaction(handle: Handle): boolean | undefined;
}

const BINDINGS: Record<string, Binding> = {
  'better-sqlite3': {
    exec(handle, sql) {
      const timeout = Number(handle.pragma('busy_timeout', { simple: true }));
      handle.exec('PRAGMA busy_timeout = 0');
      try {
        handle.exec(sql);
      } finally {
        handle.exec(`PRAGMA busy_timeout = ${timeout}`);
      }
    },
    query: (handle, sql) => handle.prepare(sql).all(),
    inTransaction: (handle) => handle.inTransaction,
  },
  sqljs: {
    exec: (handle, sql) => handle.exec(sql),
    query(handle, sql) {
      const [{ columns = [], values = [] } = {}] = handle.exec(sql) as { columns?: string[]; values?: unknown[][] }[];
      return values.map((row) => Object.fromEntries(columns.map((column, index) => [column, row[index]])));
    },
    inTransaction(handle) {
      try {
        handle.exec('BEGIN; ROLLBACK');
        return false;
      } catch {
        return true;
      }
    },
  },
  sqlite: {
    exec: (handle, sql) => promisify(handle.exec.bind(handle))(sql),
    query: (handle, sql) => promisify(handle.all.bind(handle))(sql),
    inTransaction: () => undefined,
  },
};

function codeOf(error: unknown): string | undefined {
  return errorChain(error).find(({ code }) => typeof code === 'string')?.code as string | undefined;
}

export function sqliteChannel(dataSource: DataSource, runner: Runner): SqliteChannel {
  const { type, timeout = 5000 } = dataSource.options as { type: string; timeout?: number };
  const binding = BINDINGS[type] as Binding;
  const handle = (dataSource.driver as unknown as { databaseConnection: Handle }).databaseConnection;
  return {
    busyTimeoutMs: timeout,
    codeOf,
    inTransaction: () => binding.inTransaction(handle),
    async run(statements) {
      let rows: Rows = [];
      for (const sql of statements) {
        await logged(dataSource, runner)([sql], async () =>
          givesAnswer(sql) ? (rows = await binding.query(handle, sql)) : binding.exec(handle, sql),
        );
      }
      return { rows };
    },
    // Only the try that succeeds is logged, or a wait would fill the log with errors.
    async attempt(sql) {
      try {
        await binding.exec(handle, sql);
      } catch (error) {
        if (!isSqliteBusy(error)) throw new QueryFailedError(sql, undefined, error as Error);
        return codeOf(error) === 'SQLITE_BUSY_SNAPSHOT' ? 'stale' : 'busy';
      }
      dataSource.logger.logQuery(sql, undefined, asQueryRunner(runner));
      return 'done';
    },
  };
}
