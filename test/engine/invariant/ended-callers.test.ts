import { once } from 'node:events';
import { setImmediate } from 'node:timers/promises';
import { expect } from 'chai';
import { afterCommit, detach, withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import { Query } from 'pg';
import { configurations } from '../../../src/engine/configuration';
import { answerTo } from '../../support/faults/scene';
import { Barrier, describeRaces, increment, newCounter, queued, refuse, SERVERS, until } from '../../support/race';
import { uniqueKey, type Stack } from '../../support/stack';
import { dataSourceOf, onOwnConnection } from './support/own-connection';

/** Runs the listener before each COMMIT or RELEASE, for as long as the test. */
async function withCommitListener(stack: Stack, listener: () => unknown, test: () => Promise<void>): Promise<void> {
  const { subscribers } = dataSourceOf(stack);
  subscribers.push({ beforeTransactionCommit: async () => void (await listener()) });
  await test().finally(() => subscribers.pop());
}

describeRaces('a call whose callers have ended before it starts', { dialects: SERVERS, orm: 'typeorm' }, (stack) => {
  const STARTS: Record<string, (start: () => void) => Promise<unknown>> = {
    'a child': (start) => withTransaction({ propagation: 'NOT_SUPPORTED' }, start),
    "a child's hook": (start) => withTransaction({ propagation: 'REQUIRES_NEW' }, () => afterCommit(start)),
  };
  for (const [where, startIn] of Object.entries(STARTS)) {
    it(`does not re-enter the key of their open transaction, from ${where}`, async () => {
      const key = await newCounter(stack);
      const parentEnded = new Barrier();
      let late: Promise<string> | undefined;
      let seen: number | undefined;
      const read = () => withLockedTransaction(key, async () => (seen = await stack.rows.read(key)));
      const start = () => void (late = answerTo(withTransaction(() => parentEnded.pass().then(read))));
      await onOwnConnection(stack, async (runner) => {
        await runner.startTransaction('READ COMMITTED');
        await withLockedTransaction({ key, transaction: runner }, () =>
          increment(stack, key).then(() => startIn(start)),
        );
        parentEnded.open();
        await late?.finally(() => runner.commitTransaction());
      });
      expect([await late, seen]).to.deep.equal(['DeadlockError', undefined]);
    });
  }
});

describeRaces('a member of a batch', { dialects: SERVERS, orm: 'typeorm' }, (stack) => {
  it('shows its work under a later key to the child that keeps only that key', async () => {
    const key = await newCounter(stack);
    const [memberEnded, committing] = [new Barrier(), new Barrier()];
    let commits = -Infinity;
    let late: Promise<number> | undefined;
    let hasStarted = false;
    const sellLate = () =>
      withLockedTransaction([key, `other:${key}`], () => ((hasStarted = true), increment(stack, key)));
    const member = async () => {
      await withLockedTransaction(key, () => increment(stack, key));
      commits = 0;
      void withTransaction({ propagation: 'NOT_SUPPORTED' }, () =>
        memberEnded.pass().then(() => void (late = sellLate())),
      );
    };
    // The first is the member's release.
    const holdCommit = () => (commits += 1) === 2 && committing.pass();
    await withCommitListener(stack, holdCommit, async () => {
      const calls = await queued(`first:${key}`, [async () => {}, member]);
      await committing.reached;
      memberEnded.open();
      await until('the late call has started', () => hasStarted);
      await stack.rows.read(key);
      committing.open();
      await Promise.all(calls);
    });
    expect([await late, await stack.rows.read(key)]).to.deep.equal([1, 2]);
  });

  it('is undone by the timeout of a lock in a listener of its release', async () => {
    const key = await newCounter(stack);
    const barrier = new Barrier();
    let armed = false;
    const hang = () => withLock({ key, timeoutMs: 300 }, () => increment(stack, key).then(barrier.pass));
    const listener = () => armed && ((armed = false), answerTo(hang()).then(() => barrier.open()));
    await withCommitListener(stack, listener, async () => {
      const [call] = await queued(`first:${key}`, [async () => void (armed = true), async () => {}]);
      expect([await answerTo(call), await stack.rows.read(key)]).to.deep.equal(['TransactionTimeoutError', 0]);
    });
  });
});

describeRaces('a child that waits for a permit to ask the store', { dialects: SERVERS, redis: true }, (stack) => {
  it('does not re-enter a key that its parent has gained meanwhile', async () => {
    const key = await newCounter(stack);
    const { storePermits } = configurations.get('default')!;
    let taken = 0;
    const answer = await withTransaction(async () => {
      while (storePermits.tryAcquire()) taken += 1;
      const joined = withLock(key, () => increment(stack, key));
      // The one permit goes to the joined call, and then stays here.
      storePermits.wait(() => {}, false);
      const child = withTransaction({ propagation: 'NOT_SUPPORTED' }, () => answerTo(withLock(key, () => {})));
      await setImmediate();
      storePermits.release();
      await joined;
      while (taken-- > 0) storePermits.release();
      return child;
    });
    expect(answer).to.equal('DeadlockError');
  });
});

describeRaces(
  'the child of a later member of a batch',
  { dialects: SERVERS, orm: 'typeorm', redis: false },
  (stack) => {
    const runner = () => dataSourceOf(stack).manager.queryRunner!;
    const apart = <T>(work: () => Promise<T>) => withTransaction({ propagation: 'REQUIRES_NEW' }, work);

    const READS: Record<string, () => Promise<unknown>> = {
      "a stream on the driver's connection": async () => {
        const client = await runner().connect();
        await once(client.query(client.threadId ? 'SELECT 1' : new Query('SELECT 1')), 'end');
      },
      'a subscriber of an INSERT': async () => {
        const { subscribers } = dataSourceOf(stack);
        subscribers.push({ beforeQuery: ({ queryRunner }) => (subscribers.pop(), queryRunner.query('SELECT 1')) });
        await stack.rows.insert(uniqueKey(), 0);
      },
    };
    for (const [way, read] of Object.entries(READS)) {
      it(`may not read through ${way}`, async () => {
        const key = await newCounter(stack);
        const calls = await queued<unknown>(key, [() => increment(stack, key), () => apart(read)]);
        expect(await Promise.all(calls.map(answerTo))).to.deep.equal(['done', 'PropagationError']);
      });
    }

    const STARTS: Record<string, (work: () => Promise<string>) => Promise<string>> = { 'a child': apart, detach };
    for (const [name, start] of Object.entries(STARTS)) {
      it(`stores nothing through the runner of a member that has failed, from ${name}`, async () => {
        const key = await newCounter(stack);
        const failed = new Barrier();
        let written: Promise<string> | undefined;
        let isDue = false;
        const member = async () => {
          const own = runner();
          const write = () => answerTo(own.query(`UPDATE counter SET value = 9 WHERE id = '${key}'`));
          written = start(() => failed.pass().then(write));
          await failed.reached;
          isDue = true;
          await refuse();
        };
        const writeBeforeCommit = () => isDue && ((isDue = false), failed.open(), written);
        await withCommitListener(stack, writeBeforeCommit, async () => {
          await Promise.allSettled(await queued<unknown>(key, [() => increment(stack, key), member]));
        });
        // On a slow machine the first call ends its batch, and no COMMIT follows the failure.
        failed.open();
        expect([await written, await stack.rows.read(key)]).to.deep.equal(['TransactionEndedError', 1]);
      });
    }
  },
);
