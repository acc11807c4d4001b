import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'chai';
import { withLock, withLockedTransaction } from 'locked-transactional';
import { startPeer, usePeer, type PeerContext } from '../../support/peer';
import { describeStack, uniqueKey, useStack } from '../../support/stack';
import { expectNothingLeft, serverTargets } from '../../support/faults/inspect';
import { answerTo, increment, newCounter, stopwatch } from '../../support/faults/scene';

// Whole seconds, which is all that MySQL's wait_timeout knows.
const LEASE_MS = 1000;
const NEXT_IN_MS = LEASE_MS + 800;

/** Each adds 100 to the counter, and stops on the way at a barrier that is named after the key. */
const HOLDERS = {
  'between its read and its write': ({ withLockedTransaction, rows, pause }: PeerContext, key: string) =>
    withLockedTransaction(key, async () => {
      const value = await rows.read(key);
      await pause(key);
      await rows.update(key, value! + 100);
    }),
  'between its write and its COMMIT': ({ withLockedTransaction, rows, pause }: PeerContext, key: string) =>
    withLockedTransaction(key, async () => {
      await rows.update(key, (await rows.read(key))! + 100);
      await pause(key);
    }),
  'after a joined call took the key': ({ withTransaction, withLock, rows, pause }: PeerContext, key: string) =>
    withTransaction(async () => {
      await withLock(key, async () => rows.update(key, (await rows.read(key))! + 100));
      await pause(key);
    }),
};

for (const target of serverTargets) {
  for (const redis of [false, true]) {
    describe(`a holder fails: ${describeStack({ ...target, redis })}`, () => {
      const stack = useStack({ ...target, redis, defaults: { leaseMs: LEASE_MS, waitMs: 10_000 } });
      const peer = usePeer(stack);
      afterEach(() => peer.signal('SIGCONT'));

      async function expectNextGetsIn(key: string) {
        const elapsedMs = stopwatch();
        await withLockedTransaction(key, async () => {
          expect(elapsedMs()).to.be.below(NEXT_IN_MS);
          await increment(stack, key);
        });
      }

      it('lets the next one in after a holder is killed, and keeps none of its work', async () => {
        const key = await newCounter(stack);
        const victim = await startPeer(stack.options);
        void answerTo(victim.run(HOLDERS['between its write and its COMMIT'], key));
        await victim.reached(key).finally(victim.kill);
        await expectNextGetsIn(key);
        expect(await stack.rows.read(key)).to.equal(1);
        await expectNothingLeft(stack, key);
      });

      for (const [where, holder] of Object.entries(HOLDERS)) {
        it(`evicts a holder that is frozen ${where}, which wakes to LockLostError`, async () => {
          const key = await newCounter(stack);
          const frozen = answerTo(peer.run(holder, key));
          await peer.reached(key);
          peer.signal('SIGSTOP');
          peer.resume(key);
          await expectNextGetsIn(key);
          peer.signal('SIGCONT');
          expect(await frozen).to.equal('LockLostError');
          expect(await stack.rows.read(key)).to.equal(1);

          const again = peer.run(holder, key);
          await peer.reached(key);
          peer.resume(key);
          await again;
          expect(await stack.rows.read(key)).to.equal(101);
          await expectNothingLeft(stack, key);
        });
      }

      it('spares a holder that is slow for longer than two leases', async () => {
        const key = await newCounter(stack);
        const slow = peer.run(HOLDERS['between its read and its write'], key);
        await peer.reached(key);
        const next = withLockedTransaction(key, () => increment(stack, key));
        await sleep(LEASE_MS * 2.3);
        peer.resume(key);
        await Promise.all([slow, next]);
        expect(await stack.rows.read(key)).to.equal(101);
      });

      if (!redis) return;
      it('tells a frozen holder with no transaction that its lease ran out', async () => {
        const key = uniqueKey();
        const frozen = answerTo(peer.run(({ withLock, pause }, key) => withLock(key, () => pause(key)), key));
        await peer.reached(key);
        peer.signal('SIGSTOP');
        peer.resume(key);
        expect(await withLock(key, stopwatch())).to.be.below(NEXT_IN_MS);
        peer.signal('SIGCONT');
        expect(await frozen).to.equal('LockLostError');
      });
    });
  }
}
