import { mysqlDialect } from '../../sql/dialects';
import type { MysqlHints } from '../../sql/mysql-guards';
import { mysqlResult, type SqlResult } from '../../sql/sql-channel';
import { errorChain } from '../../support/error-chain';
import { DATABASE_ANSWER_MS } from '../../support/limits';
import { ignore, settlesWithin } from '../../support/promises';
import { originalCode } from './error-codes';
import type { AdapterFactory } from './internals';
import type { DriverConnection } from './loan';
import type { Wire } from './owned-connection';

type PoolConnection = DriverConnection & {
  readonly threadId: number;
  readonly info: { readonly status: number };
  destroy(): void;
};

/** The driver numbers its own errors from here. */
const FIRST_DRIVER_ERROR = 45_000;
const CONNECTION_LOST = '2013';
/** As in the driver's own error for a statement that `destroy()` ends. */
const DESTROYED = { name: 'SqlError', code: 'ER_CMD_NOT_EXECUTED_DESTROYED', errno: 45_004, fatal: true };

function codeOf(error: unknown): string | undefined {
  const raw = errorChain(error).find(({ errno }) => typeof errno === 'number');
  const code = Number(originalCode(error) ?? raw?.errno);
  if (code >= 1000 && code < FIRST_DRIVER_ERROR) return String(code);
  return raw?.fatal ? CONNECTION_LOST : undefined;
}

interface DriverPool {
  query(sql: string): Promise<unknown>;
  getConnection(): Promise<{ query(sql: string): Promise<unknown>; release(): unknown }>;
}

/** Only a second adapter can open a connection outside the pool, since the driver hides its settings. */
async function runOutside(factory: AdapterFactory, ownPool: unknown, sql: string): Promise<SqlResult | undefined> {
  const other = await factory.connect().catch(ignore);
  if (!other || other.client === ownPool) return undefined;
  // Its pool would go on to open all its connections. Closing that waits for this one.
  const connection = await (other.client as DriverPool)
    .getConnection()
    .finally(() => void other.dispose().catch(ignore));
  return mysqlResult(await connection.query(sql).finally(() => connection.release()));
}

async function askOutside(factory: AdapterFactory, ownPool: unknown, sql: string): Promise<SqlResult | undefined> {
  const outside = await runOutside(factory, ownPool, sql);
  if (outside) return outside;
  // The adapter was given the user's pool, which may just be full.
  const answer = (ownPool as DriverPool).query(sql);
  return (await settlesWithin(answer, DATABASE_ANSWER_MS)) ? mysqlResult(await answer) : undefined;
}

/** Only the pool's description has its limit. `totalConnections()` is less while the pool can still grow. */
function sizeOf(pool: unknown): number | undefined {
  return Number(/\blimit=(\d+)/.exec(String(pool))?.[1]) || undefined;
}

/** What the driver keeps behind the connection that it hands out. */
interface InnerConnection {
  readonly opts: { readonly database?: string };
  readonly receiveQueue: { readonly length: number };
  fatalError(error: Error, silent: boolean): void;
}

/** Only a listener gets to see it. */
function innerOf(connection: PoolConnection): InnerConnection {
  let inner: InnerConnection | undefined;
  const keep = (found: InnerConnection): void => void (inner = found);
  connection.once('newListener', function (this: InnerConnection) {
    keep(this);
  });
  connection.on('probe', ignore).off('probe', ignore);
  return inner as InnerConnection;
}

/**
 * Returns whether a statement was running. With one, the driver's own `destroy()` sends KILL, and if the session has
 * gone already, that ends the process with an unhandled rejection. So the socket is closed first.
 */
function close(connection: PoolConnection): boolean {
  const inner = innerOf(connection);
  const running = inner.receiveQueue.length > 0;
  if (running) inner.fatalError(Object.assign(new Error('Connection destroyed'), DESTROYED), true);
  connection.on('error', ignore).destroy();
  return running;
}

export function mariadbWire(pool: () => unknown, factory: AdapterFactory): Wire<PoolConnection> {
  const endSession = async (connection: PoolConnection): Promise<void> => {
    if (close(connection)) await askOutside(factory, pool(), `KILL ${connection.threadId}`).catch(ignore);
  };
  const hints: MysqlHints = {};
  return {
    dialect: mysqlDialect(hints),
    codeOf,
    poolSize: () => sizeOf(pool()),
    async run(connection, statements) {
      if (hints.identity === undefined) hints.database ??= innerOf(connection).opts.database ?? '';
      let rows: unknown;
      for (const sql of statements)
        rows = await connection.query({ sql, rowsAsArray: false, nestTables: false, metaAsArray: false });
      return mysqlResult(rows, connection.info.status);
    },
    sessionId: (connection) => connection.threadId,
    askOutside: (_connection, sql) => askOutside(factory, pool(), sql),
    runOutside: (_connection, sql) => runOutside(factory, pool(), sql),
    endSession,
    release: (connection, dirty) => (dirty ? void endSession(connection) : connection.release()),
  };
}
