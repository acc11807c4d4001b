import { AsyncLocalStorage } from 'node:async_hooks';
import { expect } from 'chai';
import {
  CamelCasePlugin,
  CompiledQuery,
  Kysely,
  Migrator,
  PostgresDialect,
  sql,
  SqliteDialect,
  type PostgresDialectConfig,
} from 'kysely';
import { configure, detach, withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import { kyselyDatabase } from 'locked-transactional/kysely';
import { Client, Pool } from 'pg';
import type { KyselyBackend, Tables } from '../../support/backends/kysely';
import { failureOf, newCounter, refuse } from '../../support/race';
import { uniqueKey, useStack } from '../../support/stack';

describe('kyselyDatabase', () => {
  const stack = useStack<KyselyBackend>({ orm: 'kysely', dialect: 'postgres' });
  const insert = (db: Kysely<Tables>, id: string) => db.insertInto('counter').values({ id, value: 0 }).execute();
  const stored = async (...ids: string[]) => Promise.all(ids.map(async (id) => (await stack.rows.read(id)) === 0));
  const database = 'second';

  /** A second instance on a pool of one connection. The test calls `adapt`. */
  async function withSecond(
    config: Partial<PostgresDialectConfig>,
    test: (db: Kysely<Tables>, adapt: (pool?: Pool) => void, log: string[]) => Promise<unknown>,
  ) {
    const own = new Pool({ connectionString: stack.options.url, max: 1 });
    const log: string[] = [];
    const dialect = new PostgresDialect({ pool: async () => own, ...config });
    const db = new Kysely<Tables>({ dialect, log: ({ query }) => void log.push(query.sql) });
    let handle: ReturnType<typeof configure> | undefined;
    await test(
      db,
      (pool = own) => (handle = configure({ name: database, database: kyselyDatabase(db, pool) })),
      log,
    ).finally(async () => {
      await handle?.close();
      await own.end();
    });
  }

  it('lets its log await a statement', async () => {
    const pool = new Pool({ connectionString: stack.options.url, max: 1 });
    const [key, audit] = [await newCounter(stack), uniqueKey('audit')];
    const db: Kysely<Tables> = new Kysely<Tables>({
      dialect: new PostgresDialect({ pool }),
      log: async ({ query }) => void (query.sql.startsWith('update') && (await insert(db, audit))),
    });
    const handle = configure({ name: database, database: kyselyDatabase(db, pool) });
    const update = () => db.updateTable('counter').set({ value: 1 }).where('id', '=', key).execute();
    await withLockedTransaction({ key, database }, update).finally(() => handle.close().then(() => db.destroy()));
    expect([await stack.rows.read(key), await stack.rows.read(audit)]).to.deep.equal([1, 0]);
  });

  it('joins instances that were made before it and after it, with their plugins and logging', () =>
    withSecond({}, async (db, adapt, log) => {
      const early = db.withSchema('public');
      adapt();
      const ids = [uniqueKey(), uniqueKey(), uniqueKey()];
      const call = withTransaction({ database }, async () => {
        await insert(early, ids[0]);
        await insert(db.withoutPlugins(), ids[1]);
        await db.connection().execute((own) => own.transaction().execute((trx) => insert(trx, ids[2])));
        const count = sql`SELECT count(*)::int AS in_all FROM counter WHERE id = ANY(${ids})`;
        throw (await count.execute(db.withPlugin(new CamelCasePlugin()))).rows;
      });
      expect(await failureOf(call)).to.deep.equal([{ inAll: 3 }]);
      expect(await stored(...ids)).to.not.include(true);
      expect(log).to.have.length(4);
    }));

  it('sets up each connection once, where no rollback undoes it', async () => {
    const calls: string[] = [];
    const config: Partial<PostgresDialectConfig> = {
      async onCreateConnection(connection) {
        calls.push('create');
        await connection.executeQuery(CompiledQuery.raw("SET application_name = 'set up'"));
      },
      onReserveConnection: async () => void calls.push('reserve'),
    };
    await withSecond(config, async (db, adapt) => {
      adapt();
      const name = async () => (await sql`SHOW application_name`.execute(db)).rows;
      await failureOf(withTransaction({ database }, () => name().then(name).then(refuse)));
      expect(await name()).to.deep.equal([{ application_name: 'set up' }]);
      expect(calls).to.deep.equal(['create', 'reserve', 'reserve']);
    });
  });

  it('reserves the connection for each member of a batch', () => {
    const tenant = new AsyncLocalStorage<string>();
    const onReserveConnection: PostgresDialectConfig['onReserveConnection'] = async (connection) =>
      void (await connection.executeQuery(CompiledQuery.raw(`SET application_name = '${tenant.getStore()}'`)));
    return withSecond({ onReserveConnection }, async (db, adapt) => {
      adapt();
      const key = uniqueKey();
      const read = sql<{ name: string }>`SELECT current_setting('application_name') AS name`;
      const call = () =>
        withLockedTransaction({ key, database, batch: true }, async () => (await read.execute(db)).rows[0]);
      const seen = await Promise.all(['a', 'b', 'c'].map((name) => tenant.run(name, call)));
      expect(seen.map(({ name }) => name)).to.deep.equal(['a', 'b', 'c']);
    });
  });

  it('leaves no wrapper on the client of a batch', () =>
    withSecond({}, async (db, adapt) => {
      adapt();
      const [key, depths] = [uniqueKey(), [] as number[]];
      const noteDepth = () => depths.push(new Error().stack!.split('pg-pipeline').length);
      const { query } = Client.prototype;
      const { stackTraceLimit } = Error;
      Error.stackTraceLimit = Infinity;
      Client.prototype.query = function (this: Client, ...args: unknown[]) {
        return (noteDepth(), Reflect.apply(query, this, args));
      };
      const call = () => withLockedTransaction({ key, database, batch: true }, () => sql`SELECT 1`.execute(db));
      await Promise.all(Array.from({ length: 10 }, call)).finally(() => {
        Client.prototype.query = query;
        Error.stackTraceLimit = stackTraceLimit;
      });
      expect(Math.max(...depths)).to.be.at.most(2);
    }));

  it("refuses a call when the pool is not Kysely's", () =>
    withSecond({}, async (_db, adapt) => {
      const wrong = new Pool({ connectionString: stack.options.url });
      adapt(wrong);
      const error = await failureOf(withLockedTransaction({ key: uniqueKey(), database }, refuse));
      await wrong.end();
      expect(error)
        .to.be.instanceOf(TypeError)
        .and.to.have.property('message')
        .that.matches(/another pool/);
    }));

  it('makes nested and parallel transaction calls savepoints', async () => {
    const ids = Array.from({ length: 4 }, () => uniqueKey());
    await stack.db.transaction().execute(async (trx) => {
      await Promise.allSettled([
        trx.transaction().execute((inner) => insert(inner, ids[0]).then(refuse)),
        stack.db
          .withSchema('public')
          .transaction()
          .execute((inner) => insert(inner, ids[1])),
        trx.transaction().execute(async (inner) => {
          await insert(stack.db, ids[2]);
          await failureOf(inner.transaction().execute((deepest) => insert(deepest, ids[3]).then(refuse)));
        }),
      ]);
      expect([trx.isTransaction, stack.db.isTransaction]).to.deep.equal([true, false]);
      expect(await detach(() => stored(...ids))).to.not.include(true);
    });
    expect(await stored(...ids)).to.deep.equal([false, true, true, false]);
  });

  it('keeps a trx in its own transaction, wherever it is used', async () => {
    const key = uniqueKey();
    await failureOf(
      stack.db.transaction().execute((trx) => detach(() => insert(trx.withSchema('public'), key)).then(refuse)),
    );
    expect(await stored(key)).to.deep.equal([false]);
  });

  it("applies a transaction call's settings", async () => {
    const settings = sql`SELECT current_setting('transaction_isolation') AS level, current_setting('transaction_read_only') AS read_only`;
    const builder = stack.db.transaction().setIsolationLevel('repeatable read').setAccessMode('read only');
    expect((await builder.execute((trx) => settings.execute(trx))).rows).to.deep.equal([
      { level: 'repeatable read', read_only: 'on' },
    ]);
  });

  it('streams in a transaction, with other statements between the rows', async () => {
    const ids = [await newCounter(stack), await newCounter(stack), await newCounter(stack)];
    await withLockedTransaction(ids, async () => {
      for await (const { id } of stack.db.selectFrom('counter').select('id').where('id', 'in', ids).stream(2))
        await stack.rows.update(id, 1);
    });
    expect(await Promise.all(ids.map(stack.rows.read))).to.deep.equal([1, 1, 1]);
  });

  it("refuses startTransaction() inside a transaction, and a locked call's write in one outside", async () => {
    const start = () => stack.db.startTransaction().execute();
    expect((await failureOf(withTransaction(start))).name).to.equal('PropagationError');
    const key = uniqueKey();
    const trx = await start();
    expect((await failureOf(withLock(key, () => insert(trx, key)))).name).to.equal('PropagationError');
    await trx.commit().execute();
    await withLock(key, async () => {
      const own = await start();
      await insert(own, key);
      await own.commit().execute();
    });
    expect(await stored(key)).to.deep.equal([true]);
  });

  it('leaves migrations working, on one connection', () =>
    withSecond({}, async (db, adapt) => {
      adapt();
      const key = uniqueKey();
      const provider = {
        getMigrations: async () => ({ first: { up: async (db: Kysely<Tables>) => void (await insert(db, key)) } }),
      };
      const { error } = await new Migrator({ db, provider, migrationTableSchema: key }).migrateToLatest();
      expect([error, ...(await stored(key))]).to.deep.equal([undefined, true]);
    }));

  it('refuses another dialect by name, and a missing pool', () => {
    const sqlite = new Kysely({ dialect: new SqliteDialect({ database: refuse }) });
    expect(() => kyselyDatabase(sqlite, stack.pool)).to.throw(TypeError, /uses SqliteDialect/);
    const fresh = new Kysely({ dialect: new PostgresDialect({ pool: stack.pool }) });
    expect(() => kyselyDatabase(fresh, undefined as never)).to.throw(TypeError, /needs a Pool/);
  });
});
