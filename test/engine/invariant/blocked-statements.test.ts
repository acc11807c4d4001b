import { expect } from 'chai';
import { withLockedTransaction, withTransaction } from 'locked-transactional';
import { openSession } from '../../sql/raw-session';
import { answerTo } from '../../support/faults/scene';
import { Barrier, describeRaces, increment, newCounter, queued, SERVERS } from '../../support/race';
import type { Stack } from '../../support/stack';
import { dataSourceOf } from './support/own-connection';

const NEW = { propagation: 'REQUIRES_NEW' } as const;

/** Gives the test a method that returns while its statement waits for a row. */
async function whileBlocked(stack: Stack, test: (leaveRunning: () => void) => Promise<void>): Promise<void> {
  const row = await newCounter(stack);
  const blocker = await openSession(stack.options.dialect, stack.options.url!);
  await blocker.run('BEGIN', `SELECT value FROM counter WHERE id = '${row}' FOR UPDATE`);
  const leaveRunning = () => {
    void answerTo(stack.rows.update(row, 1));
    // Until the statement has reached the gate.
    return new Promise((resolve) => setTimeout(resolve, 20));
  };
  await test(leaveRunning).finally(() => blocker.close());
}

describeRaces('timeoutMs after the method has returned', { dialects: SERVERS, redis: false }, (stack) => {
  it('ends a statement that nobody has awaited', () =>
    whileBlocked(stack, async (leaveRunning) => {
      const key = await newCounter(stack);
      const call = withLockedTransaction({ key, timeoutMs: 300 }, () => increment(stack, key).then(leaveRunning));
      expect(await answerTo(call)).to.equal('TransactionTimeoutError');
      expect(await withLockedTransaction(key, () => stack.rows.read(key))).to.equal(0);
    }));
});

describeRaces('timeoutMs after a member has returned', { dialects: ['postgres'], redis: false }, (stack) => {
  it('fails that member alone', () =>
    whileBlocked(stack, async (leaveRunning) => {
      const key = await newCounter(stack);
      const sell = () => increment(stack, key);
      const calls = await queued<unknown>(key, [sell, () => sell().then(leaveRunning)], { timeoutMs: 500 });
      expect(await Promise.all(calls.map(answerTo))).to.deep.equal(['done', 'TransactionTimeoutError']);
      expect(await stack.rows.read(key)).to.equal(1);
    }));
});

describeRaces('a wait in TypeORM', { dialects: SERVERS, orm: 'typeorm', redis: false }, (stack) => {
  it('for a subscriber before COMMIT ends at timeoutMs, and its child stores nothing', async () => {
    const key = await newCounter(stack);
    const { subscribers } = dataSourceOf(stack);
    const barrier = new Barrier();
    let child!: Promise<string>;
    const writeLate = () => barrier.pass().then(() => withTransaction(NEW, () => increment(stack, key)));
    subscribers.push({ beforeTransactionCommit: () => (subscribers.pop(), (child = answerTo(writeLate()))) });
    const answer = await answerTo(withLockedTransaction({ key, timeoutMs: 200 }, () => {}));
    barrier.open();
    expect([answer, await child, await stack.rows.read(key)]).to.deep.equal([
      'TransactionTimeoutError',
      'LockLostError',
      0,
    ]);
  });

  it("for a child's own row, through its parent's manager, is a deadlock", async () => {
    const key = await newCounter(stack);
    const call = withLockedTransaction(key, () => {
      const parent = dataSourceOf(stack).manager.queryRunner!;
      return withTransaction({ ...NEW, waitMs: 200 }, async () => {
        await stack.rows.update(key, 1);
        await parent.query(`UPDATE counter SET value = 2 WHERE id = '${key}'`);
      });
    });
    expect([await answerTo(call), await stack.rows.read(key)]).to.deep.equal(['DeadlockError', 0]);
  });
});
