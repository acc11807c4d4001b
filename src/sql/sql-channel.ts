export interface SqlResult {
  readonly rows: readonly Record<string, unknown>[];
  /** The server's command tag, where the driver shows it. */
  readonly command?: string | undefined;
}

/** One connection of an ORM, for the library's own SQL. No user's text is ever part of that. */
export interface SqlChannel {
  /** Sends the statements in one round trip where the protocol can, and returns the last rows and the last tag. */
  run(statements: readonly string[]): Promise<SqlResult>;
  /** The server's code for an error: PostgreSQL's SQLSTATE, MySQL's error number. */
  codeOf(error: unknown): string | undefined;
}
