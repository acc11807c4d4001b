import { CommitUnknownError } from '../../errors';

const NO_ANSWER =
  'The COMMIT of this write got no answer, so it may or may not be stored. Read it back under the same key.';

/** A connection that the user has taken, and that has no transaction. */
export interface UsersConnection {
  /** Calls `send` unless a grant has gone. A ROLLBACK always passes. */
  check<T>(sql: string, send: () => Promise<T>): Promise<T>;
  run(sql: string): Promise<unknown>;
  /** Whether a COMMIT that failed like this may be stored. */
  isUnanswered(error: unknown): boolean;
  /** Keeps it from going back to the pool. */
  close(): void;
}

/** A write may go on until its lock has gone, or after the driver has given up on it. Its COMMIT can be refused. */
export async function sendRefusably<T>(connection: UsersConnection, sql: string, send: () => Promise<T>): Promise<T> {
  let commitSent = false;
  try {
    await connection.check('BEGIN', () => connection.run('BEGIN'));
    const result = await connection.check(sql, send);
    await connection.check('COMMIT', () => ((commitSent = true), connection.run('COMMIT')));
    return result;
  } catch (cause) {
    if (commitSent) throw connection.isUnanswered(cause) ? new CommitUnknownError(NO_ANSWER, { cause }) : cause;
    await connection.check('ROLLBACK', () => connection.run('ROLLBACK')).catch(() => connection.close());
    throw cause;
  }
}
