import type { Isolation } from '../../contracts/control';
import type { PoolRouting } from '../base/pool-routing';
import type { SqlTransactionOptions } from '../base/router';
import type { Method, PgClient } from '../pg/query-call';
import { routedConnection, type Provider, type Wrappers } from './connections';

type Router = PoolRouting<PgClient>;
type Work = (db: Kysely) => Promise<unknown>;

export interface Executor extends Provider {
  readonly adapter: object;
  executeQuery: Method;
  withConnectionProvider(provider: Provider): Executor;
}

export interface Kysely {
  getExecutor(): Executor;
  withPlugin(plugin: object): Kysely;
  transaction(): unknown;
  connection(): unknown;
}

const NEW_INSTANCES = ['withPlugin', 'withoutPlugins', 'withSchema', 'withTables'];
const NEW_EXECUTORS = ['withPlugin', 'withPlugins', 'withPluginAtFront', 'withoutPlugins'];
/** The one way to get an instance with an executor of its own. */
const NO_CHANGE = {
  transformQuery: ({ node }: { node: unknown }) => node,
  transformResult: async ({ result }: { result: unknown }) => result,
};

/** Calls the class's method, past what has been put in its place on the object. */
export function original<T>(target: object, name: string, ...args: unknown[]): T {
  return (Object.getPrototypeOf(target) as Record<string, Method>)[name]?.apply(target, args) as T;
}

/** Routes an instance, and those that it makes from now on. Any other still joins, through the pool. */
export function routeKysely(db: Kysely, router: Router, wrappers: Wrappers): Kysely {
  const bound = (to: Router): Kysely => routeKysely(original(db, 'withPlugin', NO_CHANGE), to, wrappers);
  const transaction = (options: SqlTransactionOptions): object => ({
    setIsolationLevel: (level: string) => transaction({ ...options, isolation: level.toUpperCase() as Isolation }),
    setAccessMode: (mode: string) => transaction({ ...options, readOnly: mode === 'read only' }),
    execute: (work: Work) => router.transaction((inner) => work(bound(inner)), options),
  });
  const routeNew = (made: Kysely): Kysely => routeKysely(made, router, wrappers);
  routeExecutor(db.getExecutor(), router, wrappers);
  for (const name of NEW_INSTANCES)
    Reflect.set(db, name, (...args: unknown[]) => routeNew(original(db, name, ...args)));
  db.transaction = () => (router.hosts.last ? transaction({}) : original(db, 'transaction'));
  db.connection = () => ({
    execute(work: Work) {
      const { link } = router;
      return link
        ? work(bound(router.boundTo(link)))
        : original<Record<'execute', Method>>(db, 'connection').execute(work);
    },
  });
  if (!router.within) return db;
  const destroy = (): Promise<never> =>
    Promise.reject(new Error('Call destroy() on the Kysely instance, not on a trx.'));
  return Object.defineProperties(db, { isTransaction: { value: true }, destroy: { value: destroy } });
}

function routeExecutor(executor: Executor, router: Router, wrappers: Wrappers): Executor {
  const provider: Provider = { provideConnection: (consumer) => consumer(routedConnection(router, wrappers)) };
  executor.executeQuery = (...args) =>
    original(router.isInvolved() ? executor.withConnectionProvider(provider) : executor, 'executeQuery', ...args);
  // Outside a transaction, a stream or a transaction that is started by hand needs a connection to itself.
  executor.provideConnection = (consumer) => {
    const { link } = router;
    if (!link) return original(executor, 'provideConnection', consumer);
    return consumer(routedConnection(router.boundTo(link), wrappers));
  };
  for (const name of NEW_EXECUTORS) {
    Reflect.set(executor, name, (...args: unknown[]) =>
      routeExecutor(original(executor, name, ...args), router, wrappers),
    );
  }
  return executor;
}
