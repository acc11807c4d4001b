import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'chai';
import { afterRollback, current, withLockedTransaction, withTransaction, type Propagation } from 'locked-transactional';
import { answerTo } from '../../support/faults/scene';
import { Barrier, describeRaces, increment, newCounter, SERVERS } from '../../support/race';
import { uniqueKey, type Stack } from '../../support/stack';
import { onOwnConnection } from './support/own-connection';

type Work = (key: string, pause: () => Promise<void>) => Promise<unknown>;

const TITLE = "a child that runs out of time under its parent's key";
const NEW = { propagation: 'REQUIRES_NEW' } as const;
const REFUSED = ['refused', 1];

/** Which of the two it gets depends on how far it had come when the time was up. */
const endOf = (answer: string) => answer.replace(/^(LockLost|TransactionEnded)Error$/, 'refused');
const child = (propagation: Propagation, work: () => Promise<unknown>) => withTransaction({ propagation }, work);

/** Runs the work in such a child, and then the parent's own sale. The work goes on after that. */
async function withFallback(stack: Stack, work: Work, beside?: () => Promise<unknown>) {
  const key = await newCounter(stack);
  const slow = new Barrier();
  let late!: Promise<string>;
  const method = () => Promise.all([(late = answerTo(work(key, slow.pass))), beside?.()]);
  await withLockedTransaction(key, async () => {
    expect(await answerTo(withTransaction({ ...NEW, timeoutMs: 200 }, method))).to.equal('TransactionTimeoutError');
    await withTransaction(NEW, () => increment(stack, key));
    slow.open();
    await late;
  });
  return [endOf(await late), await stack.rows.read(key)];
}

describeRaces(TITLE, { dialects: SERVERS, redis: false }, (stack) => {
  for (const propagation of ['REQUIRES_NEW', 'NOT_SUPPORTED'] as const) {
    const sell: Work = (key, pause) =>
      child(propagation, async () => {
        const seen = (await stack.rows.read(key))!;
        await pause().then(() => stack.rows.update(key, seen + 10));
      });

    it(`stops its ${propagation} child, which has read already`, async () => {
      expect(await withFallback(stack, sell)).to.deep.equal(REFUSED);
    });

    it(`stops its ${propagation} child even if its own method obeys the signal, and ends at once`, async () => {
      const obey = () => sleep(20_000, 0, { signal: current()!.signal });
      expect(await withFallback(stack, sell, obey)).to.deep.equal(REFUSED);
    });
  }

  it('refuses a child that it starts later', async () => {
    const work: Work = (key, pause) => pause().then(() => child('NOT_SUPPORTED', () => stack.rows.update(key, 10)));
    expect(await withFallback(stack, work)).to.deep.equal(REFUSED);
  });

  it("rolls back its child's open transaction, which frees the row", async () => {
    const work: Work = (key, pause) => child('REQUIRES_NEW', () => stack.rows.update(key, 10).then(pause));
    expect(await withFallback(stack, work)).to.deep.equal(REFUSED);
  });

  it('stores an audit row in afterRollback', async () => {
    const audit = uniqueKey();
    await withFallback(stack, (_, pause) => (afterRollback(() => stack.rows.insert(audit, 7)), pause()));
    expect(await stack.rows.read(audit)).to.equal(7);
  });
});

describeRaces(TITLE, { dialects: SERVERS, orm: 'typeorm', redis: false }, (stack) => {
  const sellByHand: Work = (key, pause) =>
    onOwnConnection(stack, async (runner) => {
      await runner.startTransaction('READ COMMITTED');
      await withLockedTransaction({ key: uniqueKey(), transaction: runner }, () => stack.rows.update(key, 10));
      await pause().then(() => runner.commitTransaction());
    });

  it('rolls back a transaction that it began by hand and passed to a call', async () => {
    expect(await withFallback(stack, sellByHand)).to.deep.equal(REFUSED);
  });

  it('does the same if it has taken the key itself', async () => {
    const key = await newCounter(stack);
    const slow = new Barrier();
    let late!: Promise<string>;
    await answerTo(withLockedTransaction({ key, timeoutMs: 200 }, () => (late = answerTo(sellByHand(key, slow.pass)))));
    await withLockedTransaction(key, () => increment(stack, key));
    slow.open();
    expect([endOf(await late), await stack.rows.read(key)]).to.deep.equal(REFUSED);
  });
});
