import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { expect } from 'chai';
import { current, detach, withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import QueryStream from 'pg-query-stream';
import { Barrier, describeRaces, failureOf, increment, newCounter, SERVERS, until } from '../../support/race';
import type { Stack } from '../../support/stack';
import { onOwnConnection, type Own } from './support/own-connection';

const POOL_SIZE = 4;

const add = (id: string) => `UPDATE counter SET value = value + 1 WHERE id = '${id}'`;

/** Runs the test while a transaction has the row. */
async function whileBlocked(stack: Stack, id: string, test: () => Promise<void>): Promise<void> {
  const barrier = new Barrier();
  const blocker = withTransaction(() => stack.rows.update(id, 0).then(barrier.pass));
  await barrier.reached;
  await test().finally(() => (barrier.open(), blocker));
}

/** Drizzle wraps every error. */
function expectLockLost({ name, cause }: Error): void {
  expect([name, (cause as Error | undefined)?.name]).to.include('LockLostError');
}

/** Returns the error of a write whose lock times out. */
async function outlast(key: string, send: () => Promise<unknown>, guard = true): Promise<Error> {
  let error: Error | undefined;
  const write = async () => (error = await failureOf(send()));
  const call = withLock({ key, guard, timeoutMs: 300 }, write);
  expect((await failureOf(call)).name).to.equal('TransactionTimeoutError');
  await until('the write is cancelled', () => error);
  return error!;
}

for (const orm of ['typeorm', 'prisma', 'prisma6', 'pg', 'drizzle', 'kysely']) {
  describeRaces(
    'a write that commits by itself',
    { dialects: SERVERS, orm, redis: false, options: () => ({ poolSize: POOL_SIZE }) },
    (stack) => {
      const onPostgres = () => stack.options.dialect === 'postgres';
      const overwrite = (key: string) => withLockedTransaction(key, () => stack.rows.update(key, 7));
      const lendsConnections = !orm.startsWith('prisma');
      const ways: Record<string, (sql: string) => Promise<unknown>> = { 'through the pool': (sql) => stack.query(sql) };
      if (lendsConnections)
        ways["on the user's own connection"] = (sql) => onOwnConnection(stack, (own) => own.query(sql));

      for (const [way, send] of Object.entries(ways)) {
        it(`is cancelled in a procedure, and leaves no transaction open, ${way}`, async () => {
          const [first, blocked] = [await newCounter(stack), await newCounter(stack)];
          const name = `add_${randomUUID().slice(0, 8)}`;
          const body = `${add(first)}; ${add(blocked)}; COMMIT;`;
          await stack.query(
            onPostgres()
              ? `CREATE PROCEDURE ${name}() AS $$ BEGIN ${body} END $$ LANGUAGE plpgsql`
              : `CREATE PROCEDURE ${name}() BEGIN START TRANSACTION; ${body} END`,
          );
          await whileBlocked(stack, blocked, async () => {
            const error = await outlast(first, () => send(`CALL ${name}()`));
            // Drizzle wraps every error.
            expect([error.name, (error.cause as Error | undefined)?.name]).to.include('LockLostError');
          });
          expect(await withLockedTransaction(first, () => increment(stack, first))).to.equal(0);
          expect([await stack.rows.read(first), await stack.rows.read(blocked)]).to.deep.equal([1, 0]);
        });
      }

      const writes: Record<string, (key: string) => Promise<unknown>> = {
        SQL: (key) => stack.query(add(key)),
        "the ORM's own update": (key) => stack.rows.update(key, 1),
      };

      for (const [kind, write] of Object.entries(writes)) {
        it(`is not sent if a lock without a guard is lost while it waits for the pool, as ${kind}`, async () => {
          const key = await newCounter(stack);
          const barriers = Array.from({ length: POOL_SIZE }, () => new Barrier());
          const busy = barriers.map((barrier) => withTransaction(barrier.pass));
          await Promise.all(barriers.map(({ reached }) => reached));
          let written: Promise<unknown> | undefined;
          const call = withLock({ key, guard: false, timeoutMs: 300 }, () => (written = write(key)));
          expect((await failureOf(call)).name).to.equal('TransactionTimeoutError');
          for (const barrier of barriers) barrier.open();
          await Promise.all(busy);
          expectLockLost(await failureOf(written!));
          expect(await stack.rows.read(key)).to.equal(0);
        });

        it(`is not stored if a lock without a guard is lost while it waits for its row, as ${kind}`, async () => {
          const key = await newCounter(stack);
          await whileBlocked(stack, key, async () => expectLockLost(await outlast(key, () => write(key), false)));
          expect(await withLockedTransaction(key, () => increment(stack, key))).to.equal(0);
        });
      }

      if (!lendsConnections) return;

      it('makes its call succeed if the key is lost afterwards', async () => {
        const key = await newCounter(stack);
        let evicted: Promise<unknown> | undefined;
        await withLock({ key, guard: true }, async () => {
          await onOwnConnection(stack, (own) => own.query(add(key)));
          const aborted = once(current()!.signal, 'abort');
          evicted = detach(() => stack.handle.evict(key));
          await aborted;
        });
        await evicted;
        expect(await stack.rows.read(key)).to.equal(1);
      });

      it('is cancelled in a stream', async () => {
        const key = await newCounter(stack);
        const sql = onPostgres() ? `${add(key)} RETURNING id` : add(key);
        const stream = async (own: Own) =>
          (orm === 'typeorm' ? await own.stream(sql) : (own as PoolClient).query(new QueryStream(sql))).toArray();
        await whileBlocked(stack, key, async () => void (await outlast(key, () => onOwnConnection(stack, stream))));
        await overwrite(key);
        expect(await stack.rows.read(key)).to.equal(7);
      });

      it('gives up its key when its stream is abandoned on a dead connection', async () => {
        const [key, blocked] = [await newCounter(stack), await newCounter(stack)];
        const abandon = async (own: Own) => {
          if (orm !== 'typeorm') {
            await (own as unknown as { end(): Promise<void> }).end();
            return void (own as PoolClient).query(new QueryStream(add(blocked))).on('error', () => {});
          }
          (await own.stream(add(blocked))).on('error', () => {}).resume();
          const client = await (own as QueryRunner).connect();
          (client.connection ?? client).stream.destroy();
        };
        await whileBlocked(stack, blocked, async () => {
          await withLock(key, () => onOwnConnection(stack, abandon));
          await withLock({ key, waitMs: 10_000 }, () => {});
        });
      });

      it('is cancelled, and keeps its key, when the driver gives up on it', async () => {
        const key = await newCounter(stack);
        const impatient = async (own: Own) => {
          if (orm !== 'typeorm') {
            const settings = Object.assign(own.connectionParameters, { query_timeout: 200 });
            return (own as PoolClient).query(`${add(key)}; COMMIT`).finally(() => (settings.query_timeout = false));
          }
          const { options } = own.connection.driver;
          const settings = onPostgres() ? (await (own as QueryRunner).connect()).connectionParameters : options;
          const limit = (ms: number) =>
            Object.assign(settings, { query_timeout: ms, enableQueryTimeout: ms > 0, maxQueryExecutionTime: ms });
          limit(200);
          return (own as QueryRunner).query(add(key)).finally(() => limit(0));
        };
        await whileBlocked(stack, key, async () => {
          const call = withLock({ key, guard: true, leaseMs: 1500 }, () => onOwnConnection(stack, impatient));
          expect((await failureOf(call)).message).to.match(/timeout/);
          expect(await withLock({ key, waitMs: 0, onBusy: () => 'kept out' }, () => 'let in')).to.equal('kept out');
        });
        expect(await withLockedTransaction(key, () => increment(stack, key))).to.equal(0);
      });
    },
  );
}

for (const orm of ['typeorm', 'pg']) {
  describeRaces('a streamed write whose reader pauses', { dialects: ['postgres'], orm, redis: false }, (stack) => {
    it('is undone when its key is lost, and its reader gets an error', async () => {
      const key = await newCounter(stack);
      const sql = `WITH added AS (${add(key)} RETURNING id) SELECT id FROM added, generate_series(1, 1000)`;
      const paused = new Barrier();
      const read = async (own: Own) => {
        const rows = orm === 'typeorm' ? await own.stream(sql) : (own as PoolClient).query(new QueryStream(sql));
        for await (const row of rows) if (row) await paused.pass();
      };
      const error = outlast(key, () => onOwnConnection(stack, read));
      await paused.reached;
      const waitsForRow = () => stack.query(`SELECT value FROM counter WHERE id = '${key}' FOR UPDATE`);
      expect(await waitsForRow()).to.deep.equal([{ value: 0 }]);
      paused.open();
      expect((await error).message).to.match(/terminated/);
    });
  });
}
