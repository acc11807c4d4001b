import { expect } from 'chai';
import { withLockedTransaction } from 'locked-transactional';
import { uniqueKey } from '../../support/stack';
import {
  Barrier,
  describeRaces,
  increment,
  incrementIn,
  isBusyFor,
  newCounter,
  SERVERS,
  untilQueuedInRedis,
  untilWaitingAtGuard,
} from '../../support/race';

describeRaces('waiters', { dialects: SERVERS, options: () => ({ poolSize: 3 }) }, (stack, peer) => {
  const untilPeerWaits = (key: string) => (stack.redis ? untilQueuedInRedis(stack, key) : untilWaitingAtGuard(stack));

  it('leaves connections for other work while 100 calls wait for a key of this process', async () => {
    const [key, other] = [await newCounter(stack), await newCounter(stack, 7)];
    const barrier = new Barrier();
    const holder = withLockedTransaction(key, barrier.pass);
    await barrier.reached;
    const waiters = Array.from({ length: 100 }, () => withLockedTransaction(key, () => increment(stack, key)));
    try {
      expect(await stack.rows.read(other)).to.equal(7);
      expect(await withLockedTransaction(other, () => increment(stack, other))).to.equal(7);
      expect(stack.handle.locks().find((each) => each.key === key)?.waiting).to.equal(100);
    } finally {
      barrier.open();
    }
    await Promise.all([holder, ...waiters]);
    expect(await stack.rows.read(key)).to.equal(100);
  });

  it('leaves connections for other work while 100 calls wait for a key of another process', async () => {
    const [key, other] = [await newCounter(stack), await newCounter(stack, 7)];
    const waiters = await withLockedTransaction(key, async () => {
      const waiting = Array.from({ length: 100 }, () => incrementIn(peer, key));
      await untilPeerWaits(key);
      expect(await peer.run(({ rows }, id) => rows.read(id), other)).to.equal(7);
      expect(await incrementIn(peer, other)).to.equal(7);
      return waiting;
    });
    await Promise.all(waiters);
    expect(await stack.rows.read(key)).to.equal(100);
  });

  it("gives another process a turn before this one's queue has run dry", async () => {
    const key = await newCounter(stack);
    const barrier = new Barrier();
    const holder = withLockedTransaction({ key, fair: true }, barrier.pass);
    await barrier.reached;
    const outsider = incrementIn(peer, key, { fair: true });
    await untilPeerWaits(key);
    const locals = Array.from({ length: 20 }, () =>
      withLockedTransaction({ key, fair: true }, () => increment(stack, key)),
    );
    barrier.open();
    await Promise.all([holder, ...locals]);
    expect(await outsider).to.be.below(20);
  });

  it('does not hold up keys that differ only in case, accents, spaces or their last byte', async () => {
    const stem = uniqueKey().padEnd(1000, '.');
    await withLockedTransaction(`${stem}e`, async () => {
      for (const end of ['E', 'é', 'e ', 'e\0', 'f']) expect(await isBusyFor(peer, stem + end), end).to.equal(false);
      expect(await isBusyFor(peer, `${stem}e`)).to.equal(true);
    });
  });
});
