import { expect } from 'chai';
import { configure, current, detach, withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import { pgDatabase } from 'locked-transactional/pg';
import { Client, Pool, type PoolClient } from 'pg';
import QueryStream from 'pg-query-stream';
import postgres from 'postgres';
import {
  Barrier,
  failureOf,
  increment,
  isQueuedFor,
  newCounter,
  refuse,
  throughProxy,
  until,
} from '../../support/race';
import { uniqueKey, useStack } from '../../support/stack';

const ADD = 'UPDATE counter SET value = value + 1 WHERE id = $1';
const READ = 'SELECT value FROM counter WHERE id = $1';

describe('pgDatabase', () => {
  const stack = useStack<{ pool: Pool }>({ orm: 'pg', dialect: 'postgres' });

  async function withClient(test: (client: PoolClient) => Promise<unknown>) {
    const client = await stack.pool.connect();
    await test(client).finally(() => client.release());
  }

  it('joins every way to call query, and keeps the transaction in callbacks', async () => {
    const { pool } = stack;
    const key = await newCounter(stack);
    let seen;
    const call = withTransaction(async () => {
      await pool.query({ name: 'add', text: ADD }, [key]);
      await new Promise((done) => pool.query(ADD, [key], () => pool.query({ text: ADD, values: [key] }, done)));
      await new Promise((done) =>
        pool.connect((_error, client, release) =>
          client!.query({ text: ADD, values: [key], callback: () => done(release()) } as never),
        ),
      );
      await withClient((client) => client.query(ADD, [key]));
      seen = await stack.rows.read(key);
      return refuse();
    });
    await failureOf(call);
    expect([seen, await stack.rows.read(key)]).to.deep.equal([5, 0]);
  });

  it('returns a promise for a query on which an older pg has left its callback', async () => {
    const key = await newCounter(stack);
    const reused = Object.freeze({ text: ADD, callback: () => {} });
    const add = async () => (await stack.pool.query(reused, [key])).rowCount;
    const counts = [await add(), await withLock({ key, guard: true }, add), await withTransaction(add)];
    expect([...counts, await stack.rows.read(key)]).to.deep.equal([1, 1, 1, 3]);
  });

  it("gives a waiter's callback nothing of the transaction whose connection it gets", async () => {
    const stray = new Pool({ connectionString: stack.options.url, max: 1 });
    const handle = configure({ name: 'stray', database: pgDatabase(stray) });
    const barrier = new Barrier();
    const holder = withLockedTransaction({ key: uniqueKey(), database: 'stray' }, barrier.pass);
    await barrier.reached;
    const seen = new Promise((resolve) => stray.query('SELECT 1', () => resolve(current())));
    barrier.open();
    await holder;
    expect(await seen).to.deep.equal(current());
    await handle.close();
    await stray.end();
  });

  it('keeps a joined client out of the next transaction on its connection', async () => {
    const key = await newCounter(stack);
    let late!: PoolClient;
    await failureOf(withTransaction(async () => ((late = await stack.pool.connect()), refuse())));
    const error = await withTransaction(() => failureOf(late.query(ADD, [key])));
    expect([error.name, await stack.rows.read(key)]).to.deep.equal(['TransactionEndedError', 0]);
  });

  it('refuses a stream and LISTEN in a transaction, and allows them on a detached client', async () => {
    await withTransaction(async () => {
      const joined = await stack.pool.connect();
      expect(() => joined.query(new QueryStream('SELECT 1'))).to.throw(/detach/);
      expect(() => joined.on('notification', () => {})).to.throw(/detach/);
      const read = async (own: PoolClient) =>
        expect(await own.query(new QueryStream('SELECT 1 AS one')).toArray()).to.deep.equal([{ one: 1 }]);
      await detach(() => withClient(read));
    });
  });

  describe('a client that was taken outside', () => {
    it("refuses a locked call's write in its open transaction", () =>
      withClient(async (client) => {
        const key = await newCounter(stack);
        await client.query('BEGIN');
        for (const lock of [withLock, withLockedTransaction])
          expect((await failureOf(lock(key, () => client.query(ADD, [key])))).name).to.equal('PropagationError');
        await client.query('COMMIT');
        expect(await stack.rows.read(key)).to.equal(0);
      }));

    it('is refused inside a transaction, and may only read beneath a suspended one', () =>
      withClient(async (client) => {
        const key = await newCounter(stack);
        const outcome = (sql: string) =>
          client.query(sql, [key]).then(
            () => 'sent',
            ({ name }) => name,
          );
        const all = () => Promise.all([READ, ADD, `${READ} FOR UPDATE`].map(outcome));
        await withLockedTransaction(key, async () => {
          await increment(stack, key);
          expect(await all()).to.deep.equal(Array(3).fill('PropagationError'));
          expect(await withTransaction({ propagation: 'NOT_SUPPORTED' }, all)).to.deep.equal([
            'sent',
            'PropagationError',
            'PropagationError',
          ]);
        });
      }));

    for (const [limit, lock, settings] of [
      ["the driver's", {}, { query_timeout: 100 }],
      ["the lock's", { timeoutMs: 300 }, {}],
    ] as const) {
      it(`does not store a write that outlasts ${limit} time limit`, () =>
        withClient(async (blocker) => {
          const key = await newCounter(stack);
          await blocker.query('BEGIN');
          await blocker.query(`${READ} FOR UPDATE`, [key]);
          await withClient(async (client) => {
            let write!: Promise<unknown>;
            const queued = () => (client._queryQueue ?? client.queryQueue).length;
            Object.assign(client.connectionParameters, settings);
            const call = withLock({ key, guard: true, ...lock }, () => (write = client.query(ADD, [key])));
            // The driver's error is followed by a ROLLBACK, which waits for the row too.
            let failed = false;
            void failureOf(call).then(() => (failed = true));
            await until('the write has been given up on', () => failed || queued() > 0);
            client.connectionParameters.query_timeout = false;
            await blocker.query('ROLLBACK');
            await failureOf(write);
            await client.query('SELECT 1');
          });
          expect(await stack.rows.read(key)).to.equal(0);
        }));
    }

    it('finishes the statements that were sent before its release', async () => {
      const key = await newCounter(stack);
      await withLock({ key, guard: true }, async () => {
        const client = await stack.pool.connect();
        const written = client.query(ADD, [key]);
        client.release();
        await written;
      });
      expect(await stack.rows.read(key)).to.equal(1);
    });

    it('keeps the key from a write to its COMMIT, although the call has ended', () =>
      withClient(async (client) => {
        const key = await newCounter(stack);
        const commit = new Barrier();
        const { connection } = client as unknown as { connection: { query(text: string): void } };
        const { query } = connection;
        const send = (text: string) => query.call(connection, text);
        const begun = new Promise<void>((resolve) => {
          connection.query = (text) =>
            text === 'COMMIT' ? void commit.pass().then(() => send(text)) : (send(text), resolve());
        });
        let write!: Promise<unknown>;
        await failureOf(withLock(key, () => Promise.all([(write = client.query(ADD, [key])), begun.then(refuse)])));
        await commit.reached;
        const rival = await withLock({ key, waitMs: 0, onBusy: () => 'kept out' }, () => 'let in');
        commit.open();
        await write;
        connection.query = query;
        expect([rival, await stack.rows.read(key)]).to.deep.equal(['kept out', 1]);
      }));

    it('refuses a read under a lock that is younger than its snapshot', () =>
      withClient(async (client) => {
        const key = await newCounter(stack);
        await client.query('BEGIN ISOLATION LEVEL REPEATABLE READ');
        await client.query(READ, [key]);
        expect((await failureOf(withLock(key, () => client.query(READ, [key])))).name).to.equal('StaleSnapshotError');
        await client.query('ROLLBACK');
      }));

    it('may have a whole transaction under a lock, sent without waiting, but may not leave it open', async () => {
      const key = await newCounter(stack);
      await withLock(key, () =>
        withClient((client) => Promise.all([client.query('BEGIN'), client.query(ADD, [key]), client.query('COMMIT')])),
      );
      await withClient(async (client) => {
        const open = withLock(key, () => client.query('BEGIN').then(() => client.query(ADD, [key])));
        expect((await failureOf(open)).name).to.equal('PropagationError');
      });
      await withLockedTransaction(key, () => increment(stack, key));
      expect(await stack.rows.read(key)).to.equal(2);
    });

    it('sends neither COMMIT nor a stream once the lock has gone', () =>
      withClient(async (client) => {
        const key = await newCounter(stack);
        const barrier = new Barrier();
        let late!: Promise<Error[]>;
        const call = withLock({ key, timeoutMs: 500 }, async () => {
          await client.query('BEGIN');
          await client.query(ADD, [key]);
          const stream = () => client.query(new QueryStream('SELECT 1')).toArray();
          await (late = barrier.pass().then(() => Promise.all([client.query('COMMIT'), stream()].map(failureOf))));
        });
        await failureOf(call);
        barrier.open();
        expect((await late).map(({ name }) => name)).to.deep.equal(['LockLostError', 'LockLostError']);
        expect(await stack.rows.read(key)).to.equal(0);
      }));
  });

  it('makes its table when the pool gives every value as text', async () => {
    const pool = new Pool({ connectionString: stack.options.url, types: { getTypeParser: () => String } });
    const idempotency = { table: `results_${process.pid}` };
    const handle = configure({ name: 'text', database: pgDatabase(pool), idempotency });
    await handle.createTables();
    const once = (value: number) => withTransaction({ database: 'text', idempotencyKey: 'a' }, () => value);
    expect([await once(1), await once(2)]).to.deep.equal([1, 1]);
    await handle.close();
    await pool.end();
  });

  it('refuses other clients by name', async () => {
    const sql = postgres(stack.options.url!);
    expect(() => pgDatabase(sql as never)).to.throw(TypeError, /postgres\.js/);
    expect(() => pgDatabase(new Client(stack.options.url))).to.throw(TypeError, /single Client/);
    expect(() => pgDatabase(stack.options.url as never)).to.throw(TypeError, /of type string\.$/);
    await sql.end();
  });
});

describe('a write on a client of its own whose COMMIT gets no answer', () => {
  const stack = useStack({ orm: 'pg', dialect: 'postgres' });

  it('is a CommitUnknownError, and keeps the key', () =>
    throughProxy(stack, async (proxied, proxy) => {
      const key = await newCounter(proxied);
      const call = withLock({ key, guard: true, leaseMs: 3000 }, async () => {
        const client = (await (proxied as typeof proxied & { pool: Pool }).pool.connect()).on('error', () => {});
        void proxy.once('up', /COMMIT/, 'cut-and-hold');
        await client.query(ADD, [key]).finally(() => client.release());
      });
      expect((await failureOf(call)).name).to.equal('CommitUnknownError');
      const next = withLockedTransaction({ key, waitMs: 30_000 }, () => increment(proxied, key));
      await until('the next call waits', () => isQueuedFor(proxied, key));
      proxy.restore();
      expect(await next).to.equal(1);
    }));
});
