import { expect } from 'chai';
import { current, withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import { openSession } from '../../sql/raw-session';
import { answerTo } from '../../support/faults/scene';
import { Barrier, describeRaces, increment, newCounter, queued, SERVERS, throughProxy } from '../../support/race';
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

  it('for the row of a parent that reads a stream is a deadlock', async () => {
    const key = await newCounter(stack);
    const many = 'WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 900) SELECT i FROM n';
    const call = withLockedTransaction(key, async () => {
      await stack.rows.update(key, 1);
      for await (const row of await dataSourceOf(stack).manager.queryRunner!.stream(many)) {
        if (row) await withTransaction({ ...NEW, waitMs: 200 }, () => stack.rows.update(key, 2));
      }
    });
    expect([await answerTo(call), await stack.rows.read(key)]).to.deep.equal(['DeadlockError', 0]);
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

describeRaces('a locking read outside its suspended transaction', { dialects: SERVERS, redis: false }, (stack) => {
  it('is a deadlock if that has the row', async () => {
    const key = await newCounter(stack);
    const read = () => stack.query(`SELECT value FROM counter WHERE id = '${key}' FOR UPDATE`);
    const outside = () => withTransaction({ propagation: 'NOT_SUPPORTED', waitMs: 200 }, read);
    expect(await answerTo(withTransaction(() => stack.rows.update(key, 1).then(outside)))).to.equal('DeadlockError');
  });
});

describeRaces("a plain lock's timeoutMs during a COMMIT", { dialects: SERVERS, redis: false }, (direct) => {
  for (const [comes, expected] of [
    ['soon', 'TransactionTimeoutError'],
    ['too late', 'CommitUnknownError'],
  ]) {
    it(`gives ${expected} if the answer comes ${comes}`, () =>
      throughProxy(direct, async (stack, proxy) => {
        const key = await newCounter(stack);
        let sale!: Promise<unknown>;
        const sell = () => increment(stack, key).then(() => void proxy.once('up', /\bCOMMIT/, 'hold'));
        const answer = await answerTo(
          withLock({ key, timeoutMs: 500 }, () => {
            if (comes === 'soon') current()!.signal.addEventListener('abort', () => proxy.restore());
            return (sale = withTransaction(sell));
          }),
        );
        const storedByThen = await direct.rows.read(key);
        proxy.restore();
        await sale;
        expect([answer, storedByThen]).to.deep.equal([expected, comes === 'soon' ? 1 : 0]);
      }));
  }
});
