import { expect } from 'chai';
import { withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import {
  Barrier,
  describeRaces,
  failureOf,
  increment,
  isQueuedFor,
  newCounter,
  refuse,
  SERVERS,
  until,
} from '../../support/race';

describeRaces('work that has left a transaction which is still open', { dialects: SERVERS }, (stack) => {
  for (const propagation of ['REQUIRES_NEW', 'NOT_SUPPORTED'] as const) {
    /** Makes a call that ends at once. Returns the function that lets its stray work go on. */
    async function leaveBehind<T>(work: () => Promise<T>): Promise<() => Promise<T>> {
      const barrier = new Barrier();
      let stray: Promise<T>;
      await withTransaction({ propagation }, () => void (stray = barrier.pass().then(work)));
      return () => (barrier.open(), stray);
    }

    for (const lock of [withLock, withLockedTransaction]) {
      it(`queues for its key in ${lock.name}, once its ${propagation} call has ended`, async () => {
        const key = await newCounter(stack);
        let stray: Promise<number> | undefined;
        let entered = false;
        await withLockedTransaction(key, async () => {
          const resume = await leaveBehind(() => lock(key, () => ((entered = true), increment(stack, key))));
          const seen = (await stack.rows.read(key))!;
          stray = resume();
          await until('the stray call is in, or queues', () => entered || isQueuedFor(stack, key));
          await withLockedTransaction({ key, waitMs: 0 }, () => stack.rows.update(key, seen + 1));
        });
        expect([await stray, await stack.rows.read(key)]).to.deep.equal([1, 2]);
      });
    }

    it(`does not wait for its guards, once its ${propagation} call has ended`, async () => {
      const key = await newCounter(stack);
      const read = () => withTransaction({ waitMs: 5000 }, () => stack.rows.read(key));
      const seen = await withLock(key, () => withTransaction(async () => (await leaveBehind(read))()));
      expect(seen).to.equal(0);
    });
  }

  it('is refused its key, from a savepoint that was undone', async () => {
    const key = await newCounter(stack);
    const barrier = new Barrier();
    const outside = () => withLockedTransaction({ key, propagation: 'NOT_SUPPORTED' }, () => increment(stack, key));
    await withLockedTransaction(key, async () => {
      let stray!: Promise<unknown>;
      await failureOf(
        withTransaction({ propagation: 'NESTED' }, () => ((stray = barrier.pass().then(outside)), refuse())),
      );
      barrier.open();
      expect((await failureOf(stray)).name).to.equal('DeadlockError');
    });
    expect(await stack.rows.read(key)).to.equal(0);
  });
});
