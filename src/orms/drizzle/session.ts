import type { Isolation } from '../../contracts/control';
import * as errors from '../../errors';
import type { SqlRouter } from '../base/router';
import { queryThrough } from '../pg/clients';
import type { Method, PgClient } from '../pg/query-call';

type Router = SqlRouter<PgClient>;
type Work = (tx: object) => PromiseLike<unknown>;
type Construct<T> = new (...args: unknown[]) => T;

interface Config {
  readonly isolationLevel?: string;
  readonly accessMode?: string;
  readonly deferrable?: boolean;
}

/** Drizzle's `NodePgSession`, which every builder and prepared statement of an instance goes through. */
export interface Session {
  readonly client: Record<'query', Method>;
  readonly dialect: { migrate(migrations: unknown, session: Session, config: unknown): Promise<void> };
  readonly schema: unknown;
  readonly options: { readonly cache?: Record<'get' | 'put' | 'onMutate' | 'strategy', Method> };
  prepareQuery(...args: unknown[]): { queryWithCache(...args: unknown[]): Promise<unknown> };
  transaction(work: Work, config?: Config): Promise<unknown>;
}

/** Drizzle wraps whatever a statement fails with, which would hide the class and the status of the library's errors. */
export function unwrap(error: unknown): unknown {
  const { cause, query, params } = Object(error) as Record<string, unknown>;
  return typeof query === 'string' && params && Object.values(errors).some((kind) => cause instanceof kind)
    ? cause
    : error;
}

export function routeSession(session: Session, router: Router): void {
  const { prepareQuery, options } = session;
  session.prepareQuery = (...args) => {
    const prepared = prepareQuery.apply(session, args);
    const { queryWithCache } = prepared;
    prepared.queryWithCache = (...call) =>
      queryWithCache.apply(prepared, call).catch((error: unknown) => Promise.reject(unwrap(error)));
    return prepared;
  };
  session.transaction = (work, config) => {
    // The server refuses it after a savepoint or a guard.
    const defers = config?.deferrable && !router.needsFreshReads();
    return router.transaction(async (inner) => {
      if (defers) await queryThrough(inner, ['SET TRANSACTION DEFERRABLE']);
      return work(await transactionOf(session, inner));
    }, optionsOf(config));
  };
  // Statements that were prepared earlier have this very object.
  for (const name of ['get', 'put'] as const) {
    const { cache } = options;
    const original = cache?.[name];
    if (cache) cache[name] = async (...args) => (router.needsFreshReads() ? undefined : original?.apply(cache, args));
  }
}

/** A migration may hold BEGIN and COMMIT of its own, so it keeps Drizzle's transaction. */
export function exemptMigrations({ constructor, client, dialect, schema, options }: Session): void {
  const { migrate } = dialect;
  dialect.migrate = (migrations, _session, config) =>
    migrate.call(
      dialect,
      migrations,
      new (constructor as Construct<Session>)(client, dialect, schema, options),
      config,
    );
}

function optionsOf({ isolationLevel, accessMode }: Config = {}): Parameters<Router['transaction']>[1] {
  const isolation = isolationLevel?.toUpperCase() as Isolation | undefined;
  return { isolation, readOnly: accessMode === undefined ? undefined : accessMode === 'read only' };
}

const transactionClasses = new WeakMap<object, Construct<{ transaction: unknown }>>();

/** A `tx` of the user's own copy of Drizzle. That shows its class only to a callback, so one is run on no database. */
async function transactionOf({ constructor, dialect, schema, options }: Session, router: Router): Promise<object> {
  const Session = constructor as Construct<Session>;
  let Transaction = transactionClasses.get(Session);
  if (!Transaction) {
    const nowhere = new Session({ query: async () => ({}) }, dialect, schema, {});
    Transaction = (await nowhere.transaction(async (tx) => tx.constructor)) as Construct<{ transaction: unknown }>;
    transactionClasses.set(Session, Transaction);
  }
  const { cache } = options;
  const own = cache && { onMutate: cache.onMutate.bind(cache), strategy: () => 'explicit' };
  const client = { query: (...args: unknown[]) => queryThrough(router, args) };
  const session = new Session(client, dialect, schema, { ...options, cache: own });
  routeSession(session, router);
  return Object.assign(new Transaction(dialect, session, schema), { transaction: session.transaction });
}
