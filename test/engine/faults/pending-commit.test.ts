import { expect } from 'chai';
import { detach, withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import { openSession } from '../../sql/raw-session';
import { answerTo } from '../../support/faults/scene';
import { describeRaces, increment, newCounter } from '../../support/race';
import { uniqueKey, type Stack } from '../../support/stack';
import { BLOCKED_COMMIT } from '../invariant/support/blocked-commit';
import { onOwnConnection } from '../invariant/support/own-connection';

type Work = () => Promise<unknown>;

const TITLE = 'a holder whose earlier COMMIT may still land';
const NEW = { propagation: 'REQUIRES_NEW' } as const;
const SHORT = { timeoutMs: 1000 };
const leaseMs = 3000;
const sql = BLOCKED_COMMIT.postgres;

const insertRow = (on: { query(sql: string): Promise<unknown> }) =>
  on.query(`INSERT INTO counter (id, value) VALUES ('${uniqueKey()}', 0)`);
const inTransaction = (key: string, work: Work) => withLockedTransaction({ key, leaseMs }, work);
const inJob = (key: string, work: Work) => withLock({ key, guard: true, leaseMs }, work);

/** The holder, and a call of its own that is answered while the sale's COMMIT still waits. */
const CASES: Record<string, [typeof inJob, (key: string, sell: Work) => Promise<unknown>]> = {
  'a child has run out of time': [inTransaction, (_, sell) => withTransaction({ ...NEW, ...SHORT }, sell)],
  "a child's caller has run out of time": [
    inTransaction,
    (_, sell) => withTransaction({ ...NEW, ...SHORT }, () => withTransaction(NEW, sell)),
  ],
  'a lock that joined a child has run out of time': [
    inTransaction,
    (_, sell) => withTransaction(NEW, () => withLock({ key: uniqueKey(), ...SHORT }, () => withTransaction(NEW, sell))),
  ],
  'a child of a REPEATABLE READ transaction has run out of time': [
    (key, work) => inJob(key, () => withTransaction({ isolation: 'REPEATABLE READ' }, work)),
    (_, sell) => withTransaction({ ...NEW, ...SHORT }, sell),
  ],
  'a child has run out of time, under a key that an earlier call brought into the transaction': [
    (key, work) => withTransaction(() => inTransaction(key, async () => {}).then(work)),
    (_, sell) => withTransaction({ ...NEW, ...SHORT }, sell),
  ],
  'a lock on another key has run out of time': [
    inJob,
    (_, sell) => withLock({ key: uniqueKey(), ...SHORT }, () => withTransaction(sell)),
  ],
  'a lock on the same key has run out of time': [
    inJob,
    (key, sell) => withLock({ key, ...SHORT }, () => withTransaction(sell)),
  ],
};

async function afterBlockedSale(stack: Stack, kind: string, goOn: (key: string, unblock: Work) => Promise<unknown>) {
  const [holder, call] = CASES[kind];
  const blocker = await openSession('postgres', stack.options.url!);
  await blocker.run(...sql.prepare, ...sql.block);
  const key = await newCounter(stack);
  const sell = () => increment(stack, key).then(() => stack.query(sql.write));
  await holder(key, async () => {
    expect(await answerTo(call(key, sell))).to.be.oneOf(['CommitUnknownError', 'TransactionTimeoutError']);
    await goOn(key, () => blocker.value(sql.unblock));
  }).finally(() => blocker.close());
  return withLockedTransaction(key, () => stack.rows.read(key));
}

describeRaces(TITLE, { dialects: ['postgres'], redis: false }, (stack) => {
  for (const kind of Object.keys(CASES)) {
    it(`reads only once it has landed, after ${kind}`, async () => {
      const stored = await afterBlockedSale(stack, kind, async (key, unblock) => {
        const read = stack.rows.read(key);
        // Longer than any read waits for a COMMIT that still has its caller.
        await detach(() => stack.query('SELECT pg_sleep(1.1)')).then(unblock);
        expect(await read).to.equal(1);
      });
      expect(stored).to.equal(1);
    });
  }

  it('is refused a read in a snapshot that an insert took meanwhile', async () => {
    await afterBlockedSale(stack, 'a child has run out of time', async (key, unblock) => {
      const insertAndRead = async () => {
        await insertRow(stack);
        return unblock().then(() => stack.rows.read(key));
      };
      const answer = await answerTo(withTransaction({ ...NEW, isolation: 'REPEATABLE READ' }, insertAndRead));
      expect(answer).to.equal('StaleSnapshotError');
    });
  });

  it('is refused a read in a snapshot that a guard took meanwhile', async () => {
    await afterBlockedSale(stack, 'a child has run out of time', async (key, unblock) => {
      const options = { key: uniqueKey(), ...NEW, isolation: 'REPEATABLE READ' } as const;
      const answer = await answerTo(withLockedTransaction(options, () => unblock().then(() => stack.rows.read(key))));
      expect(answer).to.equal('StaleSnapshotError');
    });
  });

  it('is refused a read in an older transaction, whose first statement was an insert meanwhile', async () => {
    await afterBlockedSale(
      stack,
      'a child of a REPEATABLE READ transaction has run out of time',
      async (key, unblock) => {
        await insertRow(stack).then(unblock);
        expect(await answerTo(stack.rows.read(key))).to.equal('StaleSnapshotError');
      },
    );
  });

  it('keeps a write that nobody awaits in its transaction', async () => {
    const other = await newCounter(stack);
    await afterBlockedSale(stack, 'a child has run out of time', async (_, unblock) => {
      await withTransaction(NEW, async () => {
        void stack.query(`UPDATE counter SET value = 5 WHERE id = '${other}'`);
        await unblock();
      });
      expect(await detach(() => stack.rows.read(other))).to.equal(5);
    });
  });

  it('stores an audit row, and is refused a read while that COMMIT goes on waiting', async () => {
    const audit = uniqueKey();
    const stored = await afterBlockedSale(stack, 'a child has run out of time', async (key) => {
      await withTransaction(NEW, () => stack.query(`INSERT INTO counter (id, value) VALUES ('${audit}', 7)`));
      expect(await answerTo(withTransaction(NEW, () => increment(stack, key)))).to.equal('StaleSnapshotError');
    });
    expect([stored, await stack.rows.read(audit)]).to.deep.equal([1, 7]);
  });
});

describeRaces(TITLE, { dialects: ['postgres'], orm: 'typeorm', redis: false }, (stack) => {
  it('is refused a read on a query runner of its own, in a snapshot that an insert took meanwhile', async () => {
    await afterBlockedSale(stack, 'a child has run out of time', (key, unblock) =>
      onOwnConnection(stack, async (own) => {
        await own.query('BEGIN ISOLATION LEVEL REPEATABLE READ');
        await insertRow(own).then(unblock);
        const answer = await answerTo(own.query(`SELECT value FROM counter WHERE id = '${key}'`));
        await own.query('ROLLBACK');
        expect(answer).to.equal('StaleSnapshotError');
      }),
    );
  });
});
