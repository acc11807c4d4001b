import type { Database } from '../../contracts/database';
import type { SqlDatabaseOptions } from '../base';
import { pgAdapter } from './pool';

/** Makes a node-postgres Pool join the current transaction: its `query`, and the clients that `connect` gives there. */
export function pgDatabase(pool: { query: unknown; connect: unknown }, options?: SqlDatabaseOptions): Database {
  return pgAdapter('pgDatabase', pool, options)[0];
}
