import { expect } from 'chai';
import { withTransaction } from 'locked-transactional';
import { Barrier, describeRaces, failureOf, increment, newCounter, queued, untilWaitingForRow } from '../support/race';

describeRaces('a deadlock that undoes a whole batch', { dialects: ['mariadb', 'mysql'], redis: false }, (stack) => {
  it('gives the call in it its own error, and tells the others why', async () => {
    const [key, x, y] = [await newCounter(stack), await newCounter(stack), await newCounter(stack)];
    const { rows } = stack;
    const barrier = new Barrier();
    const other = withTransaction(async () => {
      // InnoDB undoes the smaller transaction.
      for (let row = 0; row < 30; row += 1) await rows.insert(`${y}:${row}`, 0);
      await rows.update(y, 1);
      await barrier.pass();
      await rows.update(x, 1);
    });
    await barrier.reached;
    const cross = () => rows.update(x, 2).then(() => rows.update(y, 2));
    const calls = await queued<unknown>(key, [async () => {}, () => increment(stack, key).then(cross)]);
    await untilWaitingForRow(stack);
    barrier.open();
    const [innocent, victim] = await Promise.all(calls.map(failureOf));
    await other;
    expect([innocent.name, await rows.read(key)]).to.deep.equal(['UnexpectedRollbackError', 0]);
    expect(innocent.message).to.include('whole batch');
    expect(victim).to.equal(innocent.cause);
  });
});
