import { expect } from 'chai';
import { withLock, withLockedTransaction } from 'locked-transactional';
import { answerTo } from '../../support/faults/scene';
import { Barrier, describeRaces, increment, newCounter, SERVERS } from '../../support/race';
import { onOwnConnection } from './support/own-connection';

describeRaces(
  'a key that a call has brought into an older transaction',
  { dialects: SERVERS, orm: 'typeorm' },
  (stack) => {
    it("is re-entered by that call's children, and by others only once it has ended", async () => {
      const key = await newCounter(stack);
      const barrier = new Barrier();
      const answers = await onOwnConnection(stack, async (runner) => {
        await runner.startTransaction('READ COMMITTED');
        const enter = (method: () => unknown = () => {}) =>
          answerTo(withLockedTransaction({ key, transaction: runner }, method));
        const lender = withLock({ key, guard: true }, async () => {
          const children = [await enter(), await enter()];
          await barrier.pass().then(() => increment(stack, key));
          return children;
        });
        await barrier.reached;
        const beside = await enter();
        barrier.open();
        const all = [...(await lender), beside, await enter(() => increment(stack, key))];
        return runner.commitTransaction().then(() => all);
      });
      expect([...answers, await stack.rows.read(key)]).to.deep.equal(['done', 'done', 'DeadlockError', 'done', 2]);
    });
  },
);
