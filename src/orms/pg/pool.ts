import { hasIdleClient, isInTransaction, sendTogether, transactionStatus } from '../../sql/pg-client';
import { PING } from '../../sql/postgres-sql';
import { hasMethods } from '../../support/check-options';
import { ignore } from '../../support/promises';
import type { SqlPool } from '../base/driver';
import { nodePostgres } from '../base/node-postgres';
import { guardOption } from '../base/options';
import { PoolAdapter } from '../base/pool-adapter';
import { watchErrors, type BuiltInPool } from '../base/session';
import { checkedClient, joinedClient, queryThrough } from './clients';
import { withCallback, withoutOwnCallback, type Method, type PgClient } from './query-call';

export interface Pool extends Record<'query' | 'connect' | 'on', Method> {
  readonly options: SqlPool<PgClient>['server'] & { max: number; stream?: unknown };
  readonly Client: new (options: object) => SqlPool<PgClient>['server'];
}

/** `prepare` is for an ORM that sets up each connection before it is used. */
export type PgPool = BuiltInPool<PgClient> & { readonly prepare: ((client: PgClient) => Promise<unknown>)[] };

type Queryable = Record<'query', Method>;

const pools = new WeakMap<object, PgPool>();
/** For the pool of a replica: the primary's, whenever the calling code's reads must go there. */
const primaries = new WeakMap<object, () => Queryable | undefined>();

/** The adapter of a pool, which is patched once however many adapters are made of it. */
export function pgAdapter(owner: string, given: unknown, options: unknown): [PoolAdapter<PgClient>, PgPool] {
  if (!hasMethods(given, 'query', 'connect', 'Client', 'newClient')) {
    throw new TypeError(`${owner} needs a Pool of node-postgres, from new pg.Pool(), and this is ${describe(given)}.`);
  }
  const pool = given as Pool;
  const guard = guardOption(owner, pool, options);
  const known = pools.get(pool);
  const own = known ?? libraryPool(pool);
  const adapter = new PoolAdapter(own, guard);
  if (!known) route(pool, adapter.router);
  pools.set(pool, own);
  return [adapter, own];
}

/** It holds whether the replica's pool gets an adapter of its own before this, after it, or never. */
export function redirectReplica(replica: Queryable, primary: () => Queryable | undefined): void {
  const { query } = replica;
  primaries.set(replica, primary);
  replica.query = (...args) => {
    const fresh = primary();
    return fresh ? fresh.query(...args) : query.apply(replica, args);
  };
}

function describe(given: unknown): string {
  if (typeof given === 'function' && 'unsafe' in given) return 'a client of postgres.js';
  if (hasMethods(given, 'query', 'escapeLiteral')) return 'a single Client, which cannot run transactions side by side';
  if (hasMethods(given, 'getConnection')) return 'a pool of a MySQL driver';
  return typeof given === 'object' && given ? `an instance of ${given.constructor?.name}` : `of type ${typeof given}`;
}

function libraryPool(pool: Pool): PgPool {
  const connect = pool.connect.bind(pool) as () => Promise<PgClient>;
  const prepare: PgPool['prepare'] = [];
  // With an older pg, this starts following the status, so that it is known to the connection's next user.
  pool.on('acquire', transactionStatus);
  const prepared = async (client: PgClient): Promise<PgClient> => {
    const stopWatching = watchErrors(client, ignore);
    try {
      for (const step of prepare) await step(client);
      return (stopWatching(false), client);
    } catch (error) {
      client.release(true);
      throw error;
    }
  };
  return {
    ...nodePostgres(() => pool.options),
    dialect: 'postgres',
    resource: pool,
    // A client fills in what the settings leave to PGHOST and the like. It connects only when asked to.
    server: new pool.Client({ ...pool.options, stream: undefined }),
    size: pool.options.max,
    prepare,
    connect: () => (prepare.length > 0 ? connect().then(prepared) : connect()),
    release: (client, destroy) => void client.release(destroy),
    events: (client) => client,
    hasIdleConnection: () => hasIdleClient(pool),
    async isLeftOpen(client) {
      // The COMMIT of its last user may still be on its way.
      if (isInTransaction(client) !== false) await sendTogether(client, [PING]);
      return isInTransaction(client) === true;
    },
  };
}

function route(pool: Pool, router: PoolAdapter<PgClient>['router']): void {
  const { query, connect } = pool;
  const unrouted: unknown = Object.create(pool, { connect: { value: connect.bind(pool) } });
  const checkOut = async (): Promise<object> => {
    const { link, hosts } = router;
    if (link) return joinedClient(router.boundTo(link), pool.Client);
    const spare = hosts.last?.awaitSpareConnection?.();
    if (spare) await spare;
    return checkedClient((await hosts.detach(() => connect.call(pool))) as PgClient, router);
  };
  pool.query = (first, ...rest) => {
    const primary = primaries.get(pool)?.();
    if (primary) return primary.query(first, ...rest);
    const args = [withoutOwnCallback(first), ...rest];
    if (router.isInvolved()) return queryThrough(router, args);
    return withCallback(args, (plain) => query.apply(unrouted, plain) as Promise<unknown>);
  };
  pool.connect = (callback) => {
    if (typeof callback !== 'function') return checkOut();
    const answer = (error: unknown, client?: PgClient): unknown => callback(error, client, client?.release ?? ignore);
    return withCallback([undefined, answer], checkOut);
  };
}
