import { AsyncLocalStorage } from 'node:async_hooks';
import { ignore } from '../../support/promises';
import type { SqlRouter } from '../base/router';
import type { PgPool, Pool } from '../pg/pool';
import type { PgClient } from '../pg/query-call';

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

/** Kysely's own wrapper of a client that the library has taken. It logs, and shapes the results. */
export type Wrappers = WeakMap<PgClient, Connection>;

const lending = new AsyncLocalStorage<{ client: PgClient | undefined }>();
let cursors = 0;

/** Has Kysely acquire each client before the library uses it, so that `onCreateConnection` runs outside any transaction. */
export function wrapClients(kysely: Provider, own: PgPool): Wrappers {
  const wrappers: Wrappers = new WeakMap();
  const pool = own.resource as Pool;
  const { connect } = pool;
  pool.connect = (...args) => {
    const loan = lending.getStore();
    const client = loan?.client;
    return client ? ((loan.client = undefined), Promise.resolve(client)) : connect(...args);
  };
  own.prepare.push(async (client) => {
    const { release } = client;
    const loan: { client: PgClient | undefined } = { client };
    client.release = ignore;
    const wrapper = lending.run(loan, () => kysely.provideConnection(async (connection) => connection));
    wrappers.set(client, await wrapper.finally(() => (client.release = release)));
    if (!loan.client) return;
    throw new TypeError("kyselyDatabase was given another pool than Kysely's. Pass the pool of its PostgresDialect.");
  });
  return wrappers;
}

/** A connection whose every statement goes through the router. */
export function routedConnection(router: SqlRouter<PgClient>, wrappers: Wrappers): Connection {
  const executeQuery = (query: Query): Promise<Result> =>
    router.query(query.sql, (client) => (wrappers.get(client) as Connection).executeQuery(query));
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
