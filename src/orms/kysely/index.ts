import type { Database } from '../../contracts/database';
import { hasMethods } from '../../support/check-options';
import type { SqlDatabaseOptions } from '../base';
import { pgAdapter } from '../pg/pool';
import { wrapClients } from './connections';
import { original, routeKysely, type Kysely } from './routing';

const poolsOfInstances = new WeakMap<object, unknown>();

/** Makes a Kysely instance join the current transaction. Kysely hides its pool, so pass that of its `PostgresDialect`. */
export function kyselyDatabase(
  db: { selectFrom: unknown; readonly isTransaction: boolean },
  pool: { query: unknown; connect: unknown },
  options?: SqlDatabaseOptions,
): Database {
  if (!hasMethods(db, 'getExecutor', 'selectFrom') || db.isTransaction) {
    throw new TypeError('kyselyDatabase takes a Kysely instance, and not the trx of a transaction, and then its pool.');
  }
  const kysely = db as unknown as Kysely;
  const [dialect] = /Mysql|Sqlite|Mssql/.exec(kysely.getExecutor().adapter.constructor.name) ?? [];
  if (dialect)
    throw new TypeError(`kyselyDatabase works on PostgresDialect, and this instance uses ${dialect}Dialect.`);
  const known = poolsOfInstances.get(db);
  if (known && known !== pool) throw new TypeError('kyselyDatabase was given another pool for this instance before.');
  const [adapter, own] = pgAdapter('kyselyDatabase', pool, options);
  if (known) return adapter;
  poolsOfInstances.set(db, pool);
  routeKysely(kysely, adapter.router, wrapClients(original(kysely.getExecutor(), 'withoutPlugins'), own));
  return adapter;
}
