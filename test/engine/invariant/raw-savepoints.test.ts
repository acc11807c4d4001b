import { expect } from 'chai';
import { afterCommit, withLockedTransaction, withTransaction } from 'locked-transactional';
import { answerTo } from '../../support/faults/scene';
import { Barrier, describeRaces, increment, newCounter } from '../../support/race';

describeRaces('a savepoint that is set with SQL', { redis: false }, (stack) => {
  for (const order of ['before', 'inside', 'between two rollbacks to', 'after']) {
    it(`never undoes a parallel call's write in silence, if that comes ${order} it`, async () => {
      const key = await newCounter(stack);
      const barrier = new Barrier();
      const call = withTransaction(async () => {
        const sibling = withLockedTransaction(key, () => barrier.pass().then(() => increment(stack, key)));
        const letSiblingRun = (at: string) => at === order && (barrier.open(), sibling);
        await barrier.reached;
        await letSiblingRun('before');
        await stack.query('SAVEPOINT Step');
        await letSiblingRun('inside');
        await stack.query('ROLLBACK TO step');
        await letSiblingRun('between two rollbacks to');
        await stack.query('ROLLBACK TO SAVEPOINT step;');
        await letSiblingRun('after');
        await stack.query('RELEASE SAVEPOINT step');
      });
      expect([await answerTo(call), await stack.rows.read(key)]).to.deep.equal(
        order === 'before' || order === 'after' ? ['done', 1] : ['UnexpectedRollbackError', 0],
      );
    });
  }

  it('never undoes in silence a call that starts before SAVEPOINT is answered', async () => {
    const key = await newCounter(stack);
    const sold = new Barrier();
    const step = () =>
      stack
        .query('SAVEPOINT step')
        .then(sold.pass)
        .then(() => stack.query('ROLLBACK TO SAVEPOINT step'));
    const sell = () =>
      withLockedTransaction(key, () => sold.reached.then(() => increment(stack, key))).finally(() => sold.open());
    const call = withTransaction(() => Promise.all([step(), sell()]));
    expect([await answerTo(call), await stack.rows.read(key)]).to.deep.equal(['UnexpectedRollbackError', 0]);
  });

  it('drops the hooks of the work that it undoes, and no others', async () => {
    const key = await newCounter(stack);
    const heard: string[] = [];
    const sell = (name: string) =>
      withLockedTransaction(key, () => increment(stack, key).then(() => afterCommit(() => heard.push(name))));
    await withTransaction(async () => {
      await sell('before');
      await stack.query('SAVEPOINT step');
      await sell('undone');
      await stack.query('ROLLBACK TO SAVEPOINT step');
      await sell('after');
    });
    expect([heard, await stack.rows.read(key)]).to.deep.equal([['before', 'after'], 2]);
  });

  it('does not part a running call from its idempotency record', async () => {
    await stack.handle.createTables();
    const key = await newCounter(stack);
    const barrier = new Barrier();
    const call = withTransaction(async () => {
      await stack.query('SAVEPOINT step');
      const pay = withLockedTransaction({ key, idempotencyKey: key }, () =>
        barrier.pass().then(() => increment(stack, key)),
      );
      await barrier.reached;
      await stack.query('ROLLBACK TO SAVEPOINT step');
      barrier.open();
      await pay;
    });
    expect([await answerTo(call), await stack.rows.read(key)]).to.deep.equal(['UnexpectedRollbackError', 0]);
  });
});
