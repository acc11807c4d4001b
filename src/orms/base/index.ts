import type { Database } from '../../contracts/database';
import { hasMethods, isRecord } from '../../support/check-options';
import { quote } from '../../support/quote';
import type { SqlPool } from './driver';
import { guardOption } from './options';
import { PoolAdapter } from './pool-adapter';
import type { SqlRouter } from './router';

export type { SqlDriver, SqlPool } from './driver';
export type { SqlRouter } from './router';

/** The options of `sqlDatabase`, `pgDatabase`, `drizzleDatabase` and `kyselyDatabase`. */
export interface SqlDatabaseOptions {
  /** `false` takes no lock in the database, which leaves a lock as strong as its lease. Default `true`. */
  guard?: boolean | undefined;
}

/** What `sqlDatabase` returns, for the `database` of `configure`. */
export interface SqlDatabase<Client> extends Database {
  readonly router: SqlRouter<Client>;
}

const METHODS = ['connect', 'release', 'events', 'run', 'sessionId', 'askOutside'];

/** The base of an adapter for PostgreSQL or MySQL. Pass each statement of the ORM through the result's `router`. */
export function sqlDatabase<Client>(pool: SqlPool<Client>, options?: SqlDatabaseOptions): SqlDatabase<Client> {
  const missing = [
    ...METHODS.filter((name) => !hasMethods(pool, name)),
    ...(['resource', 'server'] as const).filter((name) => !isRecord(pool) || Object(pool[name]) !== pool[name]),
  ];
  if (missing.length > 0) throw new TypeError(`sqlDatabase takes an SqlPool, and this lacks ${missing.join(', ')}.`);
  if (pool.dialect !== 'postgres' && pool.dialect !== 'mysql') {
    throw new TypeError(`sqlDatabase: dialect must be 'postgres' or 'mysql', not ${quote(pool.dialect)}.`);
  }
  return new PoolAdapter(pool, guardOption('sqlDatabase', pool.resource, options));
}
