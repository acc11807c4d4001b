import { expect } from 'chai';
import { withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import type { EntityManager } from 'typeorm';
import { Counter } from '../../support/backends/typeorm';
import { answerTo } from '../../support/faults/scene';
import { Barrier, describeRaces, increment, newCounter, queued, refuse, SERVERS } from '../../support/race';
import { dataSourceOf } from './support/own-connection';

describeRaces('a locked call in a subscriber', { dialects: SERVERS, orm: 'typeorm', redis: false }, (stack) => {
  /** Returns the answer to the call that the subscriber makes the first time, and what is then stored. */
  async function hear(
    event: string,
    call: (key: string, manager: EntityManager) => Promise<unknown>,
    method: () => unknown,
  ): Promise<unknown[]> {
    const key = await newCounter(stack);
    const { subscribers } = dataSourceOf(stack);
    let answer: Promise<string> | undefined;
    const listener = ({ manager }: { manager: EntityManager }) => (
      subscribers.pop(),
      (answer = answerTo(call(key, manager)))
    );
    subscribers.push({ [event]: listener });
    await answerTo(withTransaction(method));
    return [await answer, await stack.rows.read(key)];
  }

  const write = (key: string, manager: EntityManager) => manager.update(Counter, { id: key }, { value: 9 });
  const lockAlone = (key: string) => withLock({ key, guard: true }, () => increment(stack, key));

  it('does not write in a transaction that is rolling back', async () => {
    expect(await hear('beforeTransactionRollback', lockAlone, refuse)).to.deep.equal(['TransactionEndedError', 0]);
  });

  it('writes after the rollback, for as long as it has its key', async () => {
    let written: Promise<string> | undefined;
    const barrier = new Barrier();
    const writeLate = (key: string) => (written = answerTo(barrier.pass().then(() => stack.rows.update(key, 9))));
    const timedOut = (key: string) =>
      withLock({ key, guard: false, timeoutMs: 50 }, () => writeLate(key)).finally(() => (barrier.open(), written));
    expect(await hear('afterTransactionRollback', lockAlone, refuse)).to.deep.equal(['done', 1]);
    expect([(await hear('afterTransactionRollback', timedOut, refuse))[1], await written]).to.deep.equal([
      0,
      'LockLostError',
    ]);
  });

  it('does not write around a savepoint that has rolled back', async () => {
    const undo = () => answerTo(stack.transaction(async () => refuse()));
    expect(await hear('afterTransactionRollback', lockAlone, undo)).to.deep.equal(['TransactionEndedError', 0]);
  });

  it("does not write in the query's transaction, which would outlast its key", async () => {
    const apart = (key: string, manager: EntityManager) =>
      withLockedTransaction({ key, propagation: 'REQUIRES_NEW' }, () => write(key, manager));
    expect(await hear('afterQuery', apart, () => stack.query('SELECT 1'))).to.deep.equal(['PropagationError', 0]);
  });

  it('names the deadlock when its key needs the connection that the query has', async () => {
    const lock = (key: string) => withLockedTransaction({ key, waitMs: 200 }, () => increment(stack, key));
    const query = () => withLock('held by the transaction', () => stack.query('SELECT 1'));
    expect(await hear('afterQuery', lock, query)).to.deep.equal(['DeadlockError', 0]);
  });

  for (const event of ['afterTransactionStart', 'afterTransactionCommit']) {
    it(`takes its turn among the members of a batch, from ${event}`, async () => {
      const key = await newCounter(stack);
      const { subscribers } = dataSourceOf(stack);
      const sell = () => increment(stack, key);
      let extra!: Promise<unknown>;
      subscribers.push({ [event]: () => (subscribers.pop(), void (extra = withLockedTransaction(key, sell))) });
      await Promise.all(await queued(key, [sell, sell, sell]));
      await extra;
      expect(await stack.rows.read(key)).to.equal(4);
    });
  }

  it('stores what beforeTransactionStart writes on a session that keeps a guard', async () => {
    const inJob = (work: () => Promise<unknown>) => withLock({ key: 'job', guard: true }, work);
    expect(await inJob(() => hear('beforeTransactionStart', write, () => {}))).to.deep.equal(['done', 9]);
  });

  it('has the manager of a committed transaction join its own', async () => {
    const fail = (key: string, manager: EntityManager) =>
      withLockedTransaction(key, () => write(key, manager).then(refuse));
    expect((await hear('afterTransactionCommit', fail, () => {}))[1]).to.equal(0);
  });
});
