import { randomUUID } from 'node:crypto';
import { expect } from 'chai';
import { withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import type { Pool, PoolClient } from 'pg';
import QueryStream from 'pg-query-stream';
import type { DataSource, QueryRunner } from 'typeorm';
import { Barrier, describeRaces, failureOf, increment, newCounter, SERVERS, until } from '../../support/race';
import type { Stack } from '../../support/stack';

type Own = QueryRunner & PoolClient;

const add = (id: string) => `UPDATE counter SET value = value + 1 WHERE id = '${id}'`;

async function onOwnConnection(stack: Stack, use: (own: Own) => Promise<unknown>): Promise<unknown> {
  const { dataSource, pool } = stack as Stack & { dataSource?: DataSource; pool: Pool };
  const own = (dataSource ? dataSource.createQueryRunner() : await pool.connect()) as Own;
  return use(own).finally(() => own.release());
}

/** Runs the test while a transaction has the row. */
async function whileBlocked(stack: Stack, id: string, test: () => Promise<void>): Promise<void> {
  const barrier = new Barrier();
  const blocker = withTransaction(() => stack.rows.update(id, 0).then(barrier.pass));
  await barrier.reached;
  await test().finally(() => (barrier.open(), blocker));
}

/** Returns the error of a write whose lock times out. */
async function outlast(key: string, send: () => Promise<unknown>): Promise<Error> {
  let error: Error | undefined;
  const write = async () => (error = await failureOf(send()));
  const call = withLock({ key, guard: true, timeoutMs: 300 }, write);
  expect((await failureOf(call)).name).to.equal('TransactionTimeoutError');
  await until('the write is cancelled', () => error);
  return error!;
}

for (const orm of ['typeorm', 'pg', 'drizzle', 'kysely']) {
  describeRaces('a write that commits by itself', { dialects: SERVERS, orm, redis: false }, (stack) => {
    const onPostgres = () => stack.options.dialect === 'postgres';
    const overwrite = (key: string) => withLockedTransaction(key, () => stack.rows.update(key, 7));
    const ways: Record<string, (sql: string) => Promise<unknown>> = {
      'through the pool': (sql) => stack.query(sql),
      "on the user's own connection": (sql) => onOwnConnection(stack, (own) => own.query(sql)),
    };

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
        if (orm !== 'typeorm')
          return (own as PoolClient).query({ text: `${add(key)}; COMMIT`, query_timeout: 200 } as never);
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
  });
}
