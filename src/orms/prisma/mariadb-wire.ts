import { isMysqlConflict, MysqlControl, type MysqlHints } from '../../sql/mysql';
import { errorChain } from '../../support/error-chain';
import { isWriteConflict, originalCode } from './error-codes';
import type { DriverConnection } from './loan';
import type { Wire } from './owned-connection';

type PoolConnection = DriverConnection & { destroy(): void };

/** The driver numbers its own errors from here. */
const FIRST_DRIVER_ERROR = 45_000;
const CONNECTION_LOST = '2013';

function codeOf(error: unknown): string | undefined {
  const raw = errorChain(error).find(({ errno }) => typeof errno === 'number');
  const code = Number(originalCode(error) ?? raw?.errno);
  if (code >= 1000 && code < FIRST_DRIVER_ERROR) return String(code);
  return raw?.fatal ? CONNECTION_LOST : undefined;
}

export function mariadbWire(): Wire<PoolConnection> {
  const hints: MysqlHints = {};
  return {
    codeOf,
    control: (channel) => new MysqlControl(channel, hints),
    isConflict: (error) => isWriteConflict(error) || isMysqlConflict(codeOf(error)),
    async run(connection, statements) {
      let rows: unknown;
      for (const sql of statements)
        rows = await connection.query({ sql, rowsAsArray: false, nestTables: false, metaAsArray: false });
      return { rows: Array.isArray(rows) ? rows : [] };
    },
    identity: () => hints.identity ?? null,
    // With a statement running, the driver kills the session from a connection outside the pool.
    interrupt: async (connection) => connection.destroy(),
    release: (connection, dirty) => (dirty ? connection.destroy() : connection.release()),
  };
}
