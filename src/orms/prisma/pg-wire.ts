import { postgresDialect } from '../../sql/dialects';
import type { PoolSettings } from '../../sql/pg-cancel';
import type { PgSession } from '../../sql/pg-client';
import { nodePostgres } from '../base/node-postgres';
import { originalCode } from './error-codes';
import type { DriverConnection } from './loan';
import type { Wire } from './owned-connection';

export function pgWire(pool: () => unknown): Wire<DriverConnection & PgSession> {
  const dialect = postgresDialect();
  return {
    ...nodePostgres(() => (pool() as { options?: PoolSettings }).options),
    dialect,
    codeOf: (error) => originalCode(error) ?? dialect.codeOf(error),
    release: (client, dirty) => client.release(dirty),
  };
}
