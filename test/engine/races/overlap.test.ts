import { expect } from 'chai';
import { withLockedTransaction } from 'locked-transactional';
import {
  describeRaces,
  failureOf,
  increment,
  isBusyFor,
  newCounter,
  throughProxy,
  untilWaitingAtGuard,
} from '../../support/race';

// Without Redis, so that the end of a turn cannot decide whether the next call is let in early.
describeRaces(
  "a call that is let in during its predecessor's COMMIT",
  { dialects: ['postgres'], redis: false },
  (stack, peer) => {
    async function withCommitHeld(
      waitMs: number,
      test: (key: string, next: Promise<unknown[]>, go: () => Promise<unknown>) => Promise<void>,
    ) {
      const key = await newCounter(stack);
      await throughProxy(stack, async (proxied, proxy) => {
        const held = proxy.once('up', /COMMIT\0/, 'hold');
        // In a batch the two would share one COMMIT.
        const first = withLockedTransaction({ key, batch: false }, () => increment(proxied, key));
        const next = withLockedTransaction({ key, waitMs }, async () => [
          await increment(proxied, key),
          ...(await proxied.query("SELECT current_setting('lock_timeout') AS limit")),
        ]);
        next.catch(() => {});
        await held;
        await test(key, next, () => (proxy.restore(), first));
      });
    }

    it('waits at the guard, reads what was committed, and keeps no lock_timeout', () =>
      withCommitHeld(30_000, async (_key, next, go) => {
        await untilWaitingAtGuard(stack);
        await go();
        expect(await next).to.deep.equal([1, { limit: '0' }]);
      }));

    it('leaves the key with the predecessor when it gives up', () =>
      withCommitHeld(1000, async (key, next, go) => {
        expect((await failureOf(next)).name).to.equal('LockTimeoutError');
        expect(await isBusyFor(peer, key)).to.equal(true);
        await go();
        expect(await isBusyFor(peer, key)).to.equal(false);
      }));
  },
);
