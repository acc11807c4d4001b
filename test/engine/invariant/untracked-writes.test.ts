import { once } from 'node:events';
import { expect } from 'chai';
import { withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import { pgDatabase } from 'locked-transactional/pg';
import { Query, type Pool } from 'pg';
import type { QueryRunner } from 'typeorm';
import { answerTo } from '../../support/faults/scene';
import { describeRaces, failureOf, increment, incrementIn, newCounter, refuse, SERVERS } from '../../support/race';
import { dataSourceOf, onOwnConnection } from './support/own-connection';

const write = (key: string) => `UPDATE counter SET value = 9 WHERE id = '${key}'`;

type Prepare = (runner: QueryRunner) => Promise<(sql: string) => Promise<unknown>>;

const older: (wrap: (sql: string) => string) => Prepare = (wrap) => async (runner) => {
  await runner.startTransaction();
  return (sql) => runner.query(wrap(sql));
};

const EVERYWHERE: Record<string, Prepare> = {
  'a method that was bound before BEGIN': async (runner) => {
    const query = runner.query.bind(runner);
    return runner.startTransaction().then(() => query);
  },
  'a method that was bound before a call joined': async (runner) => {
    const query = runner.query.bind(runner);
    await runner.startTransaction();
    return withTransaction({ transaction: runner }, () => query);
  },
  'a BEGIN that nobody awaits': async (runner) => (sql) => Promise.all([runner.startTransaction(), runner.query(sql)]),
};

const ON_POSTGRES: Record<string, Prepare> = {
  'the text of BEGIN': async (runner) => (sql) => runner.query(`BEGIN; ${sql}`),
  'EXPLAIN with several options': older((sql) => `EXPLAIN (BUFFERS, ANALYZE) ${sql}`),
  COPY: older((sql) => `COPY (${sql} RETURNING id) TO STDOUT`),
  'a temporary table': older((sql) => `CREATE TEMP TABLE t AS WITH u AS (${sql} RETURNING id) SELECT * FROM u`),
  DDL: older(() => 'CREATE TABLE never_stored AS SELECT 1 AS one'),
};

for (const [dialects, cases] of [
  [SERVERS, EVERYWHERE],
  [SERVERS.slice(0, 1), ON_POSTGRES],
] as const) {
  describeRaces(
    "a write that outlasts its lock on the user's runner",
    { dialects, orm: 'typeorm', redis: false },
    (stack) => {
      for (const [way, prepare] of Object.entries(cases)) {
        it(`is refused, through ${way}`, async () => {
          const key = await newCounter(stack);
          const answer = await onOwnConnection(stack, async (runner) => {
            const send = await prepare(runner);
            return answerTo(withLockedTransaction(key, () => send(write(key))));
          });
          expect(answer).to.equal('PropagationError');
        });
      }
    },
  );
}

describeRaces("a transaction's runner", { dialects: SERVERS, orm: 'typeorm', redis: false }, (stack) => {
  const take = () => dataSourceOf(stack).manager.queryRunner!;

  it("refuses a COMMIT on the driver's connection", async () => {
    const key = await newCounter(stack);
    const commit = async () => {
      const client = await take().connect();
      await (client.promise?.() ?? client).query('COMMIT');
    };
    const answer = await answerTo(withLockedTransaction(key, () => increment(stack, key).then(commit).then(refuse)));
    expect([answer, await stack.rows.read(key)]).to.deep.equal(['PropagationError', 0]);
  });

  it("keeps the order of statements on the driver's connection", async () => {
    const key = await newCounter(stack);
    const set = (value: number) => `UPDATE counter SET value = ${value} WHERE id = '${key}'`;
    await withLockedTransaction(key, async () => {
      const client = await take().connect();
      for (const value of [1, 2]) client.query(set(value), () => {});
      await once(client.query(client.threadId ? set(3) : new Query(set(3))), 'end');
    });
    expect(await stack.rows.read(key)).to.equal(3);
  });

  it('does not claim to roll back once that has committed', async () => {
    const runner = await withTransaction(take);
    await runner.startTransaction();
    expect(await answerTo(runner.rollbackTransaction())).to.equal('PropagationError');
  });
});

describeRaces(
  'a BEGIN through the pool',
  { dialects: ['postgres'], redis: false, options: () => ({ poolSize: 1, defaults: {} }) },
  (stack, peer) => {
    it('is refused under a lock', async () => {
      const begin = () => stack.query('BEGIN');
      expect(await answerTo(withLock({ key: await newCounter(stack), guard: true }, begin))).to.equal(
        'PropagationError',
      );
    });

    it('does not pass its snapshot to a later transaction', async () => {
      const key = await newCounter(stack);
      await stack.query('BEGIN ISOLATION LEVEL REPEATABLE READ').then(() => stack.rows.read(key));
      await incrementIn(peer, key);
      expect(await withTransaction(() => stack.rows.read(key))).to.equal(1);
    });

    it('does not pass it to a locked read', async () => {
      const key = await newCounter(stack);
      await stack.query('BEGIN ISOLATION LEVEL REPEATABLE READ').then(() => stack.rows.read(key));
      await incrementIn(peer, key);
      const seen = await withLock({ key, guard: false }, () => stack.rows.read(key)).catch(({ name }) => name);
      await stack.query('ROLLBACK');
      expect(seen).to.be.oneOf([1, 'PropagationError']);
    });
  },
);

describeRaces('a pool beneath two adapters', { dialects: ['postgres'], orm: 'typeorm', redis: false }, (stack) => {
  it('is refused', async () => {
    pgDatabase((dataSourceOf(stack).driver as unknown as { master: Pool }).master);
    expect((await failureOf(withTransaction(() => {}))).message).to.include('its own pool');
  });
});
