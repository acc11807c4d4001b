export interface SqlResult {
  readonly rows: readonly Record<string, unknown>[];
  /** The server's command tag, where the driver shows it. */
  readonly command?: string | undefined;
  /** On MySQL, which has no RETURNING. */
  readonly affectedRows?: number | undefined;
  /** On MySQL: whether the server says that a transaction is open. */
  readonly inTransaction?: boolean | undefined;
}

/** One of MySQL's status flags. */
export const IN_TRANSACTION = 1;

/** The reply of a MySQL driver: a list of rows, or a summary. */
export function mysqlResult(reply: unknown, flags?: number): SqlResult {
  if (Array.isArray(reply)) return { rows: reply };
  const { affectedRows, serverStatus = flags ?? 0 } = Object(reply) as { affectedRows?: number; serverStatus?: number };
  return { rows: [], affectedRows: Number(affectedRows), inTransaction: Boolean(serverStatus & IN_TRANSACTION) };
}

/** For a driver that must be told beforehand. The library's statements on its table name a column `answer`. */
export function givesAnswer(sql: string): boolean {
  return sql.includes(' AS answer');
}

/** The answer of another session. */
export interface OutsideResult extends SqlResult {
  /** See `SqlChannel.sessionId`. */
  readonly sessionId?: number | undefined;
}

/** One connection of an ORM, for the library's own SQL. A user's text is part of that only in notes.ts, and as a table's name. */
export interface SqlChannel {
  /** The number that the session was given on connecting, where the driver shows it. A pooler makes one up. */
  readonly sessionId?: number | undefined;
  /** What the driver is still running, where it shows that. */
  readonly busyWith?: 'statement' | 'cursor' | undefined;
  /** Sends the statements in one round trip where the protocol can, and returns the last rows and the last tag. */
  run(statements: readonly string[]): Promise<SqlResult>;
  /** Sends a statement whose answer the next need not wait for. Nothing if the driver cannot keep the two in order. */
  runAhead?(statement: string): Promise<SqlResult> | undefined;
  /** On a connection outside the pool, which `done` closes. Gives nothing if the server is there and has none to spare. */
  askOutside?(sql: string, done: AbortSignal): Promise<OutsideResult | undefined>;
  /** The same for a statement that runs for long. It never falls back on the pool, and closes its connection itself. */
  runOutside?(sql: string): Promise<unknown>;
  /** The server's code for an error: PostgreSQL's SQLSTATE, MySQL's error number. */
  codeOf(error: unknown): string | undefined;
}
