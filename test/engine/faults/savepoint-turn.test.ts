import { expect } from 'chai';
import { withLockedTransaction, withTransaction } from 'locked-transactional';
import { answerTo, increment, newCounter } from '../../support/faults/scene';
import { useStack } from '../../support/stack';

describe('a savepoint that awaits a parallel one', () => {
  const stack = useStack({ orm: 'typeorm', dialect: 'postgres' });

  it('ends in DeadlockError, and frees its key', async () => {
    const key = await newCounter(stack);
    const nested = (work: () => unknown) => withTransaction({ propagation: 'NESTED' }, work);
    let cached: Promise<unknown> | undefined;
    const load = () => (cached ??= nested(() => increment(stack, key)));
    const answer = await answerTo(withLockedTransaction(key, () => Promise.all([nested(load), load()])));
    await withLockedTransaction(key, () => increment(stack, key));
    expect([answer, await stack.rows.read(key)]).to.deep.equal(['DeadlockError', 1]);
  }).timeout(60_000);
});
