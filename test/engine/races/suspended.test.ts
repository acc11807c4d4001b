import { expect } from 'chai';
import { detach, withLockedTransaction, withTransaction } from 'locked-transactional';
import {
  Barrier,
  describeRaces,
  failureOf,
  increment,
  newCounter,
  queued,
  SERVERS,
  throughProxy,
} from '../../support/race';

const ANOTHER = { propagation: 'REQUIRES_NEW' } as const;
/** Long enough for the child to reach its barrier. */
const timeoutMs = 1000;

// Without Redis, nothing but the guard stands between the calls.
const scope = { dialects: SERVERS, redis: false };

describeRaces('a new transaction under the key of a call that times out', scope, (stack) => {
  for (const batch of [false, true]) {
    it(`is rolled back with it${batch ? ', in a batch' : ''}`, async () => {
      const key = await newCounter(stack);
      const hasRead = new Barrier();
      let child!: Promise<unknown>;
      const stale = async () => {
        const seen = (await stack.rows.read(key))!;
        await hasRead.pass();
        await stack.rows.update(key, seen + 1);
      };
      const method = () => (child = withTransaction(ANOTHER, stale));
      const [slow, next] = await queued(key, [method, () => increment(stack, key)], { batch, timeoutMs });
      expect((await failureOf(slow)).name).to.equal('TransactionTimeoutError');
      await next;
      hasRead.open();
      expect(await failureOf(child)).to.include({ name: 'LockLostError', key });
      expect(await stack.rows.read(key)).to.equal(1);
    });
  }

  it('is left alone if that call has no key', async () => {
    const id = await newCounter(stack);
    const barrier = new Barrier();
    let child!: Promise<unknown>;
    const late = () => barrier.pass().then(() => increment(stack, id));
    await failureOf(withTransaction({ timeoutMs }, () => (child = withTransaction(ANOTHER, late))));
    barrier.open();
    await child;
    expect(await stack.rows.read(id)).to.equal(1);
  });

  it('keeps the next holder out while its COMMIT is on its way', () =>
    throughProxy(stack, async (proxied, proxy) => {
      const key = await newCounter(proxied);
      let next!: Promise<number>;
      const committing = async () => {
        await increment(proxied, key);
        void proxy.once('up', /COMMIT/, 'hold');
      };
      const outer = withLockedTransaction({ key, timeoutMs }, () => {
        next = detach(() => withLockedTransaction(key, () => proxied.rows.read(key) as Promise<number>));
        // The only way to show that nothing happens: the next holder gets 300 ms in which it must not get in.
        setTimeout(proxy.restore, timeoutMs + 300);
        return withTransaction(ANOTHER, committing);
      });
      expect((await failureOf(outer)).name).to.equal('TransactionTimeoutError');
      expect(await next).to.equal(1);
    }));
});
