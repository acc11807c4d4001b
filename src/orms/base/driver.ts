import type { OutsideResult, SqlResult } from '../../sql/sql-channel';

/** How the library sends its own SQL through a driver. `Client` is one connection of that driver. */
export interface SqlDriver<Client> {
  /** Runs the statements in order, and stops at an error. Returns the last rows that any gave, and the last tag. */
  run(client: Client, statements: readonly string[]): Promise<SqlResult>;
  /** The number that the server gave the session. */
  sessionId(client: Client): number;
  /** Runs one statement on a new connection, outside the pool, and closes that connection when `done` is aborted. */
  askOutside(client: Client, sql: string, done: AbortSignal): Promise<OutsideResult | undefined>;
  /** PostgreSQL's SQLSTATE or MySQL's error number. By default the `code` or `errno` of the error or its causes. */
  codeOf?(error: unknown): string | undefined;
  /** Cancels the running statement. By default the library sends SQL for that through `askOutside`. */
  cancel?(client: Client): Promise<void>;
}

/** A driver with its pool: what `sqlDatabase` needs. */
export interface SqlPool<Client> extends SqlDriver<Client> {
  /** `mysql` stands for MariaDB too. */
  readonly dialect: 'postgres' | 'mysql';
  /** The pool object. All adapters of one pool share its transactions. */
  readonly resource: object;
  /** Where the pool leads. It shows when two configurations use one database. */
  readonly server: {
    readonly url?: string | undefined;
    readonly host?: string | undefined;
    readonly port?: number | string | undefined;
    readonly database?: string | undefined;
  };
  /** The most connections that the pool opens. */
  readonly size: number | undefined;
  connect(): Promise<Client>;
  /** With `destroy`, the connection must be closed and not used again. */
  release(client: Client, destroy: boolean): void | Promise<void>;
  /** What emits `error` when the connection breaks. */
  events(client: Client): ErrorEmitter;
}

/** The part of an `EventEmitter` that is used. */
export interface ErrorEmitter {
  prependListener(event: 'error', listener: (error: unknown) => void): unknown;
  removeListener(event: 'error', listener: (error: unknown) => void): unknown;
}
