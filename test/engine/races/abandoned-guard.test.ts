import { expect } from 'chai';
import { detach, withLockedTransaction, withTransaction } from 'locked-transactional';
import {
  describeRaces,
  failureOf,
  increment,
  isBusyFor,
  newCounter,
  Refused,
  SERVERS,
  throughProxy,
} from '../../support/race';

/** Asks for the key, gives up once the guard's SQL is on its way, and resolves when the call has failed. */
type GiveUp = (key: string, sent: Promise<unknown>, letThrough: () => void) => Promise<unknown>;

const ways: Record<string, GiveUp> = {
  async 'its signal'(key, sent, letThrough) {
    const controller = new AbortController();
    const call = failureOf(withLockedTransaction({ key, signal: controller.signal }, () => {}));
    await sent;
    controller.abort(new Refused());
    expect(await call).to.be.instanceOf(Refused);
    letThrough();
  },
  "its savepoint's rollback": (key, sent, letThrough) =>
    failureOf(
      withTransaction({ propagation: 'NESTED' }, async () => {
        void withLockedTransaction(key, () => {}).catch(letThrough);
        await sent;
        throw new Refused();
      }),
    ),
};

describeRaces('a guard that is granted after its call has given up', { dialects: SERVERS }, (stack, peer) => {
  for (const [way, giveUp] of Object.entries(ways)) {
    it(`keeps its key with the transaction, after ${way}`, async () => {
      const key = await newCounter(stack);
      await throughProxy(stack, async (proxied, proxy) => {
        const add = (waitMs: number) => withLockedTransaction({ key, waitMs }, () => increment(proxied, key));
        let rival!: Promise<number>;
        const own = await withTransaction(async () => {
          await giveUp(key, proxy.once('up', /advisory|GET_LOCK/, 'hold'), () => proxy.restore());
          // With the key, it would wait for this transaction's guard, and the next line for it.
          rival = detach(() => add(30_000));
          return add(5000);
        });
        expect([own, await rival]).to.deep.equal([0, 1]);
        expect(await isBusyFor(peer, key)).to.equal(false);
      });
    });
  }
});
