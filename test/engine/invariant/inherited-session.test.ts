import { expect } from 'chai';
import { configure, withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import { answerTo } from '../../support/faults/scene';
import { Barrier, describeRaces, increment, newCounter, SERVERS } from '../../support/race';

describeRaces("a transaction on a job's session, which keeps a sibling's guard", { dialects: SERVERS }, (stack) => {
  /** Runs the test in a job, beside a holder of the key. */
  async function besideHolder<T>(key: string, test: (letGo: () => Promise<unknown>) => Promise<T>): Promise<T> {
    return withLock({ key: `job:${key}`, guard: true }, async () => {
      const barrier = new Barrier();
      const holder = withLock({ key, guard: true }, barrier.pass);
      const letGo = () => (barrier.open(), holder);
      return barrier.reached.then(() => test(letGo)).finally(letGo);
    });
  }

  it('gets the key as soon as the sibling has ended', async () => {
    const key = await newCounter(stack);
    const sell = () => withLockedTransaction({ key, waitMs: 2000 }, () => increment(stack, key));
    await besideHolder(key, (letGo) => withTransaction(() => letGo().then(sell)));
    expect(await stack.rows.read(key)).to.equal(1);
  });

  for (const late of [false, true]) {
    it(`waits for it in another configuration too, with a key ${late ? 'after' : 'before'} BEGIN`, async () => {
      const key = await newCounter(stack);
      const second = configure({ name: 'second', database: stack.database, defaults: stack.options.defaults });
      const sell = (waitMs: number) =>
        withLockedTransaction({ key, waitMs, database: 'second' }, () => increment(stack, key));
      const attempt = (waitMs: number) =>
        answerTo(late ? withTransaction({ database: 'second' }, () => sell(waitMs)) : sell(waitMs));
      const answers = await besideHolder(key, async (letGo) => {
        const refused = await attempt(100);
        const waiting = attempt(10_000);
        return letGo().then(async () => [refused, await waiting]);
      }).finally(() => second.close());
      expect([...answers, await stack.rows.read(key)]).to.deep.equal(['LockTimeoutError', 'done', 1]);
    });
  }
});
