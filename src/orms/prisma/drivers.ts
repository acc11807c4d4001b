import type { Driver } from './connection';
import { enginePostgresDriver } from './engine-postgres';
import type { Client } from './internals';
import { mariadbWire } from './mariadb-wire';
import { ownedDriver } from './owned-connection';
import { pgWire } from './pg-wire';
import { sqliteDriver } from './sqlite-connection';
import { unguardedDriver } from './unguarded';

export function driverFor(client: Client): Driver {
  // The Rust engine calls an adapter from a thread of its own, which hides whose transaction it is starting.
  const factory = client._engine.name === 'ClientEngine' ? client._engineConfig.adapter : undefined;
  if (client._activeProvider === 'postgresql') {
    return factory?.adapterName === '@prisma/adapter-pg'
      ? ownedDriver(client, factory, pgWire)
      : enginePostgresDriver(client);
  }
  if (factory?.adapterName === '@prisma/adapter-better-sqlite3') return sqliteDriver(client, factory);
  return factory?.adapterName === '@prisma/adapter-mariadb'
    ? ownedDriver(client, factory, mariadbWire)
    : unguardedDriver(client);
}
