import type { Isolation, TransactionControl } from '../contracts/control';
import { errorChain } from '../support/error-chain';
import { MysqlControl } from './mysql';
import { classify as classifyMysql, INTERRUPTED, isMysqlConflict } from './mysql-errors';
import type { MysqlHints } from './mysql-guards';
import { PostgresControl } from './postgres';
import { CANCELLED, classify as classifyPostgres, isPostgresConflict } from './postgres-errors';
import type { PostgresHints } from './postgres-settings';
import type { SqlChannel } from './sql-channel';

const DRIVER_TIMEOUT = /^Query (read|inactivity) timeout$|\bno: 45026, SQLState: 08S01\) socket timeout\b/;
/** A pooler reports with these that it has lost its server, or given up on it. */
const CONNECTION_EXCEPTION = /^08[0P]\d\d$/;
/** Bad data, a broken constraint, bad SQL, and a trigger's own error. */
const DATA_ERROR = /^(2[23]|4[25])\w{3}$/;

/** A transaction that the user has started. */
export interface Begun {
  /** The level that it named, if it did. */
  readonly isolation: Isolation | undefined;
  /** Whether SQL or a procedure may have begun another in its place. */
  readonly mayHaveRestarted?: boolean | undefined;
}

/** One database's SQL and behaviour, with what the transactions of one pool have learned of it. */
export interface Dialect<Control extends TransactionControl = TransactionControl> {
  /** See `Database.identity`. */
  readonly identity: string | null | undefined;
  /** The server's code, where the usual drivers put it. */
  codeOf(error: unknown): string | undefined;
  isConflict(code: string | undefined): boolean;
  /** The statement that cancels that of another session. */
  cancel(sessionId: number): string;
  control(channel: SqlChannel, begun?: Begun): Control;
}

/** Whether either server says that it has stopped the statement on request. */
export function isCancellation(error: unknown): boolean {
  return errorChain(error).some(({ code, errno }) => code === CANCELLED || String(errno) === INTERRUPTED);
}

/** Whether either driver has stopped waiting, or lost its connection, with no word from the server. */
export function isUnanswered(error: unknown): boolean {
  if (isRefusal(error)) return false;
  const timedOut = errorChain(error).some(
    ({ message, code }) => DRIVER_TIMEOUT.test(String(message)) || CONNECTION_EXCEPTION.test(String(code)),
  );
  return (
    timedOut || [classifyPostgres(error, undefined), classifyMysql(error, undefined, true)].includes('disconnected')
  );
}

/** Its message may quote any text, and PostgreSQL itself gives 08P01 for a missing parameter. */
function isRefusal(error: unknown): boolean {
  return errorChain(error).some(
    ({ severity, routine, sqlState }) =>
      (severity === 'ERROR' && routine !== undefined) || DATA_ERROR.test(String(sqlState)),
  );
}

export function postgresDialect(): Dialect {
  const hints: PostgresHints = {};
  return {
    identity: undefined,
    codeOf: (error) => errorChain(error).find(({ severity }) => severity !== undefined)?.code as string | undefined,
    isConflict: isPostgresConflict,
    cancel: (sessionId) =>
      `SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE pid = ${sessionId} AND usename = session_user`,
    control: (channel, begun) => new PostgresControl(channel, hints, begun !== undefined),
  };
}

export function mysqlDialect(hints: MysqlHints = {}): Dialect<MysqlControl> {
  return {
    get identity() {
      return hints.identity ?? null;
    },
    codeOf(error) {
      const chain = errorChain(error);
      // A socket's error has an errno too, which is negative.
      const fromServer = chain.find(({ errno }) => typeof errno === 'number' && errno >= 1000);
      const code = fromServer?.errno ?? chain.find((link) => typeof link.code === 'number')?.code;
      return code === undefined ? undefined : String(code);
    },
    isConflict: isMysqlConflict,
    cancel: (sessionId) => `KILL QUERY ${sessionId}`,
    control: (channel, begun) =>
      new MysqlControl(channel, hints, begun !== undefined, begun?.isolation, begun?.mayHaveRestarted),
  };
}
