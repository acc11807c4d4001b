import { AsyncLocalStorage } from 'node:async_hooks';
import { ignore } from '../../support/promises';
import type { PoolRouting } from '../base/pool-routing';
import type { PgPool, Pool } from '../pg/pool';
import type { Method, PgClient } from '../pg/query-call';

export interface Query {
  readonly sql: string;
  readonly parameters: readonly unknown[];
}

type Result = { readonly rows: readonly unknown[] };

export interface Connection {
  executeQuery(query: Query): Promise<Result>;
  streamQuery(query: Query, chunkSize: number): AsyncIterable<Result>;
}

export interface Provider {
  provideConnection<T>(consumer: (connection: Connection) => Promise<T>): Promise<T>;
}

/** Gives Kysely's own wrapper of a client that the library has taken. It logs, and shapes the results. */
export type Wrappers = (client: PgClient, member: object | undefined) => Connection | Promise<Connection>;

const lending = new AsyncLocalStorage<{ client: PgClient | undefined }>();
let cursors = 0;

/**
 * Has Kysely acquire each client before the library uses it, so that `onCreateConnection` runs outside any transaction.
 * And again for each member of a batch, whose `onReserveConnection` may set another tenant.
 */
export function wrapClients(kysely: Provider, own: PgPool): Wrappers {
  const acquired = new WeakMap<PgClient, { wrapper: Connection; member?: object }>();
  const pool = own.resource as Pool;
  const { connect } = pool;
  pool.connect = (...args) => {
    const loan = lending.getStore();
    const client = loan?.client;
    return client ? ((loan.client = undefined), Promise.resolve(client)) : connect(...args);
  };
  const acquire = async (client: PgClient, member?: object): Promise<Connection> => {
    const { release } = client;
    const loan: { client: PgClient | undefined } = { client };
    client.release = ignore;
    const wrapper = await lending
      .run(loan, () => kysely.provideConnection(async (connection) => connection))
      .finally(() => (client.release = release));
    if (loan.client) {
      throw new TypeError("kyselyDatabase was given another pool than Kysely's. Pass the pool of its PostgresDialect.");
    }
    acquired.set(client, { wrapper, member });
    return wrapper;
  };
  own.prepare.push(acquire);
  return (client, member) => {
    const last = acquired.get(client);
    return last && last.member === member ? last.wrapper : acquire(client, member);
  };
}

/** A connection whose every statement goes through the router. */
export function routedConnection(router: PoolRouting<PgClient>, wrappers: Wrappers): Connection {
  const executeQuery = async (query: Query): Promise<Result> => {
    let logged: Promise<Result> | undefined;
    // Kysely awaits its `log`, which may send a statement. So this one's turn ends with the driver's answer.
    const send = async (client: PgClient): Promise<unknown> => {
      const wrapper = await wrappers(client, router.link?.member?.());
      const answer = answerOf(client, () => (logged = wrapper.executeQuery(query)).catch(ignore));
      return answer ?? logged;
    };
    await router.query(query.sql, send).finally(() => logged?.catch(ignore));
    return logged as Promise<Result>;
  };
  return {
    executeQuery,
    // Unlike pg-cursor, this leaves the connection free between two chunks.
    async *streamQuery(query, chunkSize) {
      if (!Number.isInteger(chunkSize) || chunkSize <= 0) throw new TypeError('chunkSize must be a positive integer');
      const name = `locked_transactional_cursor_${(cursors += 1)}`;
      const run = (sql: string): Promise<Result> => executeQuery({ ...query, sql, parameters: [] });
      await executeQuery({ ...query, sql: `DECLARE ${name} NO SCROLL CURSOR FOR ${query.sql}` });
      try {
        for (let chunk; (chunk = await run(`FETCH ${chunkSize} FROM ${name}`)).rows.length > 0;) yield chunk;
      } finally {
        await run(`CLOSE ${name}`).catch(ignore);
      }
    },
  };
}

/** The driver's promise for the statement that `send` sends at once. */
function answerOf(client: PgClient, send: () => unknown): unknown {
  const query = client.query as Method;
  let answer: unknown;
  // First, since that `query` may be a wrapper which removes itself.
  const restore = (): unknown => client.query === spy && Object.assign(client, { query });
  const spy: Method = (...args) => (restore(), (answer = query.apply(client, args)));
  Object.assign(client, { query: spy });
  try {
    send();
    return answer;
  } finally {
    restore();
  }
}
