import { expect } from 'chai';
import { withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import { answerTo } from '../../support/faults/scene';
import { Barrier, describeRaces, increment, newCounter, SERVERS, until } from '../../support/race';

const leaseMs = 300;

describeRaces('a lock that has lost its lease', { dialects: SERVERS, redis: true }, (stack) => {
  async function loseLease(key: string): Promise<void> {
    await stack.redis!.del(`mutex:${key}`);
    await until('the loss is noticed', () => stack.events.some(({ type, keys }) => type === 'lost' && keys[0] === key));
  }

  it('still stops its transaction when its time is up', async () => {
    const key = await newCounter(stack);
    const barrier = new Barrier();
    let sale: Promise<string> | undefined;
    const sell = () => (sale = answerTo(withTransaction(() => barrier.pass().then(() => increment(stack, key)))));
    const call = answerTo(withLock({ key, leaseMs, timeoutMs: 700 }, sell));
    await barrier.reached.then(() => loseLease(key));
    const answer = await call.finally(() => barrier.open());
    expect([answer, await sale, await stack.rows.read(key)]).to.deep.equal([
      'TransactionTimeoutError',
      'LockLostError',
      0,
    ]);
  });

  it('keeps its key in this process for a transaction at any depth', async () => {
    const key = await newCounter(stack);
    const barrier = new Barrier();
    let sale: Promise<unknown> | undefined;
    const start = () => ((sale = withLockedTransaction(key, barrier.pass)), barrier.reached);
    await withLock({ key, leaseMs }, () => withLock(key, start));
    await loseLease(key);
    const rival = await answerTo(withLock({ key, waitMs: 0 }, () => {})).finally(() => barrier.open());
    expect([rival, await answerTo(sale!)]).to.deep.equal(['LockTimeoutError', 'done']);
  });

  it('can be evicted', async () => {
    const key = await newCounter(stack);
    const barrier = new Barrier();
    const call = answerTo(withLock({ key, leaseMs }, barrier.pass));
    await barrier.reached.then(() => loseLease(key));
    await stack.handle.evict(key);
    expect(await call.finally(() => barrier.open())).to.equal('LockLostError');
  });
});
