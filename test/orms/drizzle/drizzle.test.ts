import { expect } from 'chai';
import { DrizzleQueryError, eq, sql, TransactionRollbackError } from 'drizzle-orm';
import { Cache } from 'drizzle-orm/cache/core';
import { drizzle } from 'drizzle-orm/node-postgres';
import { withReplicas } from 'drizzle-orm/pg-core';
import { drizzle as onPostgresJs } from 'drizzle-orm/postgres-js';
import {
  afterCommit,
  configure,
  detach,
  PropagationError,
  withLock,
  withLockedTransaction,
  withTransaction,
} from 'locked-transactional';
import { drizzleDatabase } from 'locked-transactional/drizzle';
import { Pool } from 'pg';
import postgres from 'postgres';
import { counter, schema, type DrizzleBackend } from '../../support/backends/drizzle';
import { failureOf, newCounter, refuse } from '../../support/race';
import { uniqueKey, useStack } from '../../support/stack';

class MapCache extends Cache {
  readonly stored = new Map<string, unknown[]>();
  strategy = () => 'all' as const;
  get = async (key: string) => this.stored.get(key);
  put = async (key: string, rows: unknown[]) => void this.stored.set(key, rows);
  onMutate = async () => {};
}

describe('drizzleDatabase', () => {
  const stack = useStack<DrizzleBackend>({ orm: 'drizzle', dialect: 'postgres' });
  const insert = (db: Pick<DrizzleBackend['db'], 'insert'>, id: string) => db.insert(counter).values({ id, value: 0 });
  const stored = async (...ids: string[]) => Promise.all(ids.map(async (id) => (await stack.rows.read(id)) === 0));

  it('joins what was prepared before it, relational queries, counts and the pool itself', async () => {
    const db = drizzle(stack.pool, { schema });
    const key = uniqueKey();
    const prepared = db
      .insert(counter)
      .values({ id: sql.placeholder('id'), value: 0 })
      .prepare('insert');
    const related = db.query.counter.findFirst({ where: eq(counter.id, key), with: { twin: true } }).prepare('related');
    drizzleDatabase(db);
    const seen: unknown[] = [];
    await failureOf(
      withTransaction(async () => {
        await prepared.execute({ id: key });
        seen.push((await related.execute())?.twin.id, await db.$count(counter, eq(counter.id, key)));
        seen.push((await stack.pool.query('SELECT 1 FROM counter WHERE id = $1', [key])).rowCount);
        return refuse();
      }),
    );
    expect([...seen, ...(await stored(key))]).to.deep.equal([key, 1, 1, false]);
  });

  it('runs a returned builder where it was made', async () => {
    const { db } = stack;
    const [joined, detached, hooked] = [uniqueKey(), uniqueKey(), uniqueKey()];
    const readOnly = await failureOf(withLockedTransaction({ key: joined, readOnly: true }, () => insert(db, joined)));
    expect(readOnly).to.be.instanceOf(DrizzleQueryError).and.nested.include({ 'cause.code': '25006' });
    await failureOf(withTransaction(async () => (await detach(() => insert(db, detached)), refuse())));
    await withTransaction(() => afterCommit(() => insert(db, hooked)));
    expect(await stored(joined, detached, hooked)).to.deep.equal([false, true, true]);
  });

  it('makes nested and parallel transaction calls savepoints', async () => {
    const ids = Array.from({ length: 5 }, () => uniqueKey());
    await stack.db.transaction(async (tx) => {
      const outcomes = await Promise.allSettled([
        tx.transaction(async (inner) => (await insert(inner, ids[0]), inner.rollback())),
        stack.db.transaction((inner) => insert(inner, ids[1])),
        tx.transaction(async (inner) => {
          await insert(stack.db, ids[2]);
          await failureOf(inner.transaction(async (deepest) => (await insert(deepest, ids[3]), refuse())));
        }),
      ]);
      expect((outcomes[0] as PromiseRejectedResult).reason).to.be.instanceOf(TransactionRollbackError);
      await insert(tx, ids[4]);
      expect(await detach(() => stored(...ids))).to.not.include(true);
    });
    expect(await stored(...ids)).to.deep.equal([false, true, true, false, true]);
  });

  it('keeps a tx in its own transaction, wherever it is used', async () => {
    const ids = [uniqueKey(), uniqueKey()];
    const call = stack.db.transaction(async (tx) => {
      await detach(() => insert(tx, ids[0]));
      await withTransaction({ propagation: 'REQUIRES_NEW' }, () => insert(tx, ids[1]));
      tx.rollback();
    });
    expect(await failureOf(call)).to.be.instanceOf(TransactionRollbackError);
    expect(await stored(...ids)).to.deep.equal([false, false]);
  });

  it("applies a transaction call's settings", async () => {
    const settings = sql`SELECT current_setting('transaction_isolation') AS level,
      current_setting('transaction_read_only') AS read_only, current_setting('transaction_deferrable') AS defers`;
    const config = { isolationLevel: 'serializable', accessMode: 'read only', deferrable: true } as const;
    const { rows } = await stack.db.transaction((tx) => tx.execute(settings), config);
    expect(rows).to.deep.equal([{ level: 'serializable', read_only: 'on', defers: 'on' }]);
    const locked = await withLock(uniqueKey(), () => stack.db.transaction((tx) => tx.execute(settings), config));
    expect(locked.rows).to.deep.equal([{ level: 'serializable', read_only: 'on', defers: 'off' }]);
  });

  it("unwraps the library's error from a statement that was prepared before it", async () => {
    const commit = drizzle(stack.pool).execute('COMMIT');
    expect(await failureOf(withTransaction(() => commit))).to.be.instanceOf(PropagationError);
  });

  it('reads past the cache under a lock and in a transaction, and stores nothing there', async () => {
    const cache = new MapCache();
    const db = drizzle(stack.pool, { cache });
    const key = await newCounter(stack);
    const read = db.select().from(counter).where(eq(counter.id, key)).prepare(key);
    const value = async () => (await read.execute())[0].value;
    drizzleDatabase(db);
    await value();
    await stack.rows.update(key, 1);
    const inTx = db.transaction((tx) =>
      detach(() => tx.select().from(counter).where(eq(counter.id, key)).$withCache()),
    );
    const fresh = [await withLock(key, value), await withTransaction(value), (await inTx)[0].value];
    expect([...fresh, await value(), cache.stored.size]).to.deep.equal([1, 1, 1, 0, 1]);
  });

  for (const alone of ['never', 'before', 'after']) {
    it(`reads from the primary under a lock and in a transaction, if the replica is passed alone: ${alone}`, async () => {
      const pool = new Pool({ connectionString: stack.options.url, application_name: 'replica' });
      const replica = drizzle(pool, { schema });
      const db = withReplicas(stack.db, [replica]);
      const passAlone = () => configure({ name: 'reports', database: drizzleDatabase(replica) });
      let handle = alone === 'before' ? passAlone() : undefined;
      drizzleDatabase(db);
      if (alone === 'after') handle = passAlone();
      const server = async () =>
        (await db.select({ name: sql`current_setting('application_name')` }).from(sql`now()`))[0].name;
      const seen = [await server(), await withLock(uniqueKey(), server), await withTransaction(server)];
      await handle?.close();
      await pool.end();
      expect(seen).to.deep.equal(['replica', '', '']);
    });
  }

  it('refuses the withReplicas() of a version that hides its replicas', () => {
    const older = { ...withReplicas(stack.db, [stack.db]), $replicas: undefined };
    expect(() => drizzleDatabase(older)).to.throw(TypeError, /hides the replicas/);
  });

  it('leaves a migration free to end its transaction', async () => {
    const key = uniqueKey();
    const migration = { sql: [`BEGIN; INSERT INTO counter VALUES ('${key}', 0); COMMIT`], folderMillis: 1, hash: key };
    // What migrate() calls, once it has read its folder.
    await stack.db.dialect.migrate([migration], stack.db.session, { migrationsSchema: key });
    expect(await stored(key)).to.deep.equal([true]);
  });

  it('refuses another driver by name, and a tx', async () => {
    const other = onPostgresJs({ client: postgres(stack.options.url!) });
    expect(() => drizzleDatabase(other)).to.throw(TypeError, /uses postgres\.js/);
    await other.$client.end();
    await stack.db.transaction(async (tx) => expect(() => drizzleDatabase(tx)).to.throw(TypeError, /tx of a/));
    expect(() => drizzleDatabase(undefined as never)).to.throw(TypeError, /what drizzle\(\) returns/);
  });
});
