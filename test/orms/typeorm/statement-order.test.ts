import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'chai';
import { withLock, withLockedTransaction } from 'locked-transactional';
import { dataSourceOf, onOwnConnection, type Own } from '../../engine/invariant/support/own-connection';
import { openSession } from '../../sql/raw-session';
import { answerTo } from '../../support/faults/scene';
import { Barrier, describeRaces, increment, newCounter, refuse, SERVERS } from '../../support/race';

/** Time for a call to end, or to get the key, too early. The right result does not depend on it. */
const SETTLE_MS = 100;

const set = (key: string, value: number) => `UPDATE counter SET value = ${value} WHERE id = '${key}'`;
const sendTogether = (own: Own, ...statements: string[]) => Promise.all(statements.map((sql) => own.query(sql)));

const LOCKS = {
  'a plain lock': (key: string, work: () => unknown) => withLock({ key, guard: false }, work),
  'a guard': (key: string, work: () => unknown) => withLockedTransaction(key, work),
};

describeRaces(
  "statements that the user's runner gets together",
  { dialects: SERVERS, orm: 'typeorm', redis: false },
  (stack) => {
    afterEach(() => void dataSourceOf(stack).subscribers.splice(0));

    for (const [name, lock] of Object.entries(LOCKS)) {
      for (const subscribed of [false, true]) {
        it(`keep a read behind a write under ${name}${subscribed ? ', with a subscriber' : ''}`, async () => {
          const key = await newCounter(stack);
          if (subscribed) dataSourceOf(stack).subscribers.push({ beforeQuery() {} });
          const read = `SELECT value FROM counter WHERE id = '${key}'`;
          const results = await lock(key, () => onOwnConnection(stack, (own) => sendTogether(own, set(key, 1), read)));
          expect((results as unknown[])[1]).to.deep.equal([{ value: 1 }]);
        });
      }

      it(`keep the key until they are sent under ${name}`, async () => {
        const [key, row] = [await newCounter(stack), await newCounter(stack)];
        const blocker = await openSession(stack.options.dialect, stack.options.url!);
        await blocker.run('BEGIN', set(row, 1));
        const own = dataSourceOf(stack).createQueryRunner() as Own;
        await own.connect();
        let written!: Promise<unknown>;
        const call = lock(key, () => ((written = sendTogether(own, set(row, 2), set(key, 10))), sleep(SETTLE_MS)));
        await Promise.race([call, sleep(SETTLE_MS)]);
        const next = withLockedTransaction(key, () => increment(stack, key));
        await Promise.race([next, sleep(SETTLE_MS)]);
        await blocker.close();
        await Promise.all([call, next, written]).finally(() => own.release());
        expect(await stack.rows.read(key)).to.equal(11);
      });

      it(`do not hold up their call under ${name}`, async () => {
        const [key, row] = [await newCounter(stack), await newCounter(stack)];
        const blocker = await openSession(stack.options.dialect, stack.options.url!);
        await blocker.run('BEGIN', set(row, 1));
        await onOwnConnection(stack, async (own) => {
          let written!: Promise<unknown>;
          await lock(key, () => void (written = sendTogether(own, set(row, 2), set(key, 10))));
          await blocker.close();
          await written;
        });
        expect(await stack.rows.read(key)).to.equal(10);
      });
    }
  },
);

describeRaces(
  "transactions that the user's runner gets together",
  { dialects: SERVERS, orm: 'typeorm', redis: false },
  (stack) => {
    afterEach(() => void dataSourceOf(stack).subscribers.splice(0));

    for (const subscribed of [false, true]) {
      it(`keep their own statements under a lock${subscribed ? ', with a subscriber' : ''}`, async () => {
        const key = await newCounter(stack);
        if (subscribed) dataSourceOf(stack).subscribers.push({ beforeQuery() {} });
        const writes = [set(key, 1), set(key, 2), set(key, 3)];
        const transactions = ['BEGIN', set(key, 4), 'COMMIT', 'BEGIN', set(key, 5), 'ROLLBACK'];
        await withLock(key, () => onOwnConnection(stack, (own) => sendTogether(own, ...writes, ...transactions)));
        expect(await stack.rows.read(key)).to.equal(4);
      });
    }
  },
);

describeRaces(
  "a write that still waits as the user's runner is released",
  { dialects: SERVERS, orm: 'typeorm', redis: false },
  (stack) => {
    afterEach(() => void dataSourceOf(stack).subscribers.splice(0));

    it('is stored before the connection goes back to the pool', async () => {
      const key = await newCounter(stack);
      dataSourceOf(stack).subscribers.push({
        beforeQuery: ({ query }) => (query === set(key, 1) ? sleep(SETTLE_MS) : undefined),
      });
      const statements = [`INSERT INTO counter VALUES ('${key}', 0)`, set(key, 1)];
      await withLock({ key, guard: true }, async () => {
        await answerTo(onOwnConnection(stack, (own) => sendTogether(own, ...statements)));
        expect(await stack.rows.read(key)).to.equal(1);
      });
    });
  },
);

const ONE_CONNECTION = { orm: 'typeorm', redis: false, options: () => ({ poolSize: 1 }) };

describeRaces('a statement that a subscriber does not await', ONE_CONNECTION, (stack) => {
  afterEach(() => void dataSourceOf(stack).subscribers.splice(0));

  it('goes with the rollback that it was sent before', async () => {
    const key = await newCounter(stack);
    let written!: Promise<string>;
    dataSourceOf(stack).subscribers.push({
      beforeQuery() {},
      beforeTransactionRollback: ({ manager }) => void (written = answerTo(manager.query(set(key, 10)))),
    });
    await answerTo(withLockedTransaction(key, refuse));
    await written;
    expect(await stack.rows.read(key)).to.equal(0);
  });

  it('is not undone by a later savepoint', async () => {
    const [key, audit] = [await newCounter(stack), await newCounter(stack)];
    let written: Promise<string> | undefined;
    dataSourceOf(stack).subscribers.push({
      beforeQuery: ({ query }) => (query === set(audit, 1) ? sleep(SETTLE_MS) : undefined),
      afterQuery: ({ query, manager }) =>
        void (query === set(key, 1) && (written = answerTo(manager.query(set(audit, 1))))),
    });
    await withLockedTransaction(key, async () => {
      await stack.query(set(key, 1));
      await answerTo(dataSourceOf(stack).transaction(refuse));
      await written;
    });
    expect([await written, await stack.rows.read(audit)]).to.deep.equal(['done', 1]);
  });

  // TypeORM 0.3.20 sends a statement without waiting for its subscribers.
  if (process.env.PEERS === 'oldest') return;
  it("never reaches the next call's transaction", async () => {
    const key = await newCounter(stack);
    const barrier = new Barrier();
    let written: Promise<string> | undefined;
    dataSourceOf(stack).subscribers.push({
      beforeQuery: ({ query }) => (query === set(key, 10) ? barrier.pass() : undefined),
      afterQuery: ({ query, manager }) =>
        void (query.startsWith('UPDATE') && (written ??= answerTo(manager.query(set(key, 10))))),
    });
    await answerTo(withLockedTransaction(key, () => increment(stack, key).then(refuse)));
    await withLockedTransaction(key, () => increment(stack, key).then(() => (barrier.open(), written)));
    expect([await written, await stack.rows.read(key)]).to.deep.equal(['TransactionEndedError', 1]);
  });
});
