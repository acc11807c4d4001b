import { AsyncLocalStorage } from 'node:async_hooks';
import type { BackendOptions } from '../backends/backend';
import { generateClient, requireOf, type Major } from './generate';
import { onRustEngine } from './rust-engine';

export interface ClientOptions extends Omit<BackendOptions, 'guard'> {
  major: Major;
  /** Gives the driver adapter a name that the library does not know. */
  foreignAdapter?: boolean;
  /** Prisma 6 only. */
  rustEngine?: boolean;
}

/** The adapter prepares each statement, unless it runs in this. */
export const unprepared = new AsyncLocalStorage<true>();

const PROVIDERS = { postgres: 'postgresql', mariadb: 'mysql', mysql: 'mysql', sqlite: 'sqlite' } as const;

/** The generated module: `PrismaClient` and `Prisma`. */
export function generated({ major, dialect }: Pick<ClientOptions, 'major' | 'dialect'>) {
  if (dialect === 'sqljs') throw new Error('Prisma has no driver adapter for sql.js.');
  return require(generateClient(major, PROVIDERS[dialect]));
}

function sqliteAdapter(load: NodeJS.Require, url: string) {
  // The root's build serves the pinned sets too, which spares compiling one for each.
  require('better-sqlite3');
  require.cache[load.resolve('better-sqlite3')] = require.cache[require.resolve('better-sqlite3')];
  const { PrismaBetterSqlite3, PrismaBetterSQLite3 } = load('@prisma/adapter-better-sqlite3');
  return new (PrismaBetterSqlite3 ?? PrismaBetterSQLite3)({ url: `file:${url}` });
}

function knownAdapter({ major, dialect, url, poolSize }: ClientOptions) {
  const load = requireOf(major);
  if (dialect === 'sqlite') return sqliteAdapter(load, url);
  if (dialect === 'postgres')
    return new (load('@prisma/adapter-pg').PrismaPg)({ connectionString: url, max: poolSize });
  const { hostname, port, username, password, pathname } = new URL(url);
  const pool = {
    host: hostname,
    port: Number(port),
    user: decodeURIComponent(username),
    password: decodeURIComponent(password),
    database: pathname.slice(1),
    connectionLimit: poolSize,
    allowPublicKeyRetrieval: true,
  };
  return new (load('@prisma/adapter-mariadb').PrismaMariaDb)(pool, {
    get useTextProtocol() {
      return unprepared.getStore();
    },
  });
}

export function driverAdapter(options: ClientOptions) {
  const adapter = knownAdapter(options);
  return options.foreignAdapter ? Object.assign(adapter, { adapterName: 'another-adapter' }) : adapter;
}

export function createClient(options: ClientOptions, clientOptions: object = {}) {
  const given = { adapter: driverAdapter(options), ...clientOptions };
  const client = new (generated(options).PrismaClient)(given);
  return options.rustEngine ? new (onRustEngine(options.major, client))(given) : client;
}
