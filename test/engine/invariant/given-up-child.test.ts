import { expect } from 'chai';
import { afterRollback, withLockedTransaction, withTransaction, type Propagation } from 'locked-transactional';
import { answerTo } from '../../support/faults/scene';
import { Barrier, describeRaces, increment, newCounter, SERVERS } from '../../support/race';
import { uniqueKey } from '../../support/stack';

const NEW = { propagation: 'REQUIRES_NEW' } as const;

describeRaces("a child that runs out of time under its parent's key", { dialects: SERVERS, redis: false }, (stack) => {
  /** Runs the work in such a child, and then the parent's own sale. The work goes on after that. */
  async function withFallback(work: (key: string, pause: () => Promise<void>) => Promise<unknown>) {
    const key = await newCounter(stack);
    const slow = new Barrier();
    let late!: Promise<string>;
    await withLockedTransaction(key, async () => {
      const child = withTransaction({ ...NEW, timeoutMs: 200 }, () => (late = answerTo(work(key, slow.pass))));
      expect(await answerTo(child)).to.equal('TransactionTimeoutError');
      await withTransaction(NEW, () => increment(stack, key));
      slow.open();
      await late;
    });
    return [await late, await stack.rows.read(key)];
  }

  const child = (propagation: Propagation, work: () => Promise<unknown>) => withTransaction({ propagation }, work);

  for (const propagation of ['REQUIRES_NEW', 'NOT_SUPPORTED'] as const) {
    it(`stops its ${propagation} child, which has read already`, async () => {
      const result = await withFallback((key, pause) =>
        child(propagation, async () => {
          const seen = (await stack.rows.read(key))!;
          await pause().then(() => stack.rows.update(key, seen + 10));
        }),
      );
      expect(result).to.deep.equal(['LockLostError', 1]);
    });
  }

  it('refuses a child that it starts later', async () => {
    const result = await withFallback((key, pause) =>
      pause().then(() => child('NOT_SUPPORTED', () => stack.rows.update(key, 10))),
    );
    expect(result).to.deep.equal(['LockLostError', 1]);
  });

  it("rolls back its child's open transaction, which frees the row", async () => {
    const result = await withFallback((key, pause) =>
      child('REQUIRES_NEW', () => stack.rows.update(key, 10).then(pause)),
    );
    expect(result).to.deep.equal(['LockLostError', 1]);
  });

  it('stores an audit row in afterRollback', async () => {
    const audit = uniqueKey();
    await withFallback((_, pause) => (afterRollback(() => stack.rows.insert(audit, 7)), pause()));
    expect(await stack.rows.read(audit)).to.equal(7);
  });
});
