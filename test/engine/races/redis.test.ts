import { expect } from 'chai';
import { withLockedTransaction } from 'locked-transactional';
import { Mutex } from 'redis-semaphore';
import { uniqueKey } from '../../support/stack';
import {
  Barrier,
  describeRaces,
  increment,
  incrementIn,
  isBusyFor,
  newCounter,
  untilQueuedInRedis,
} from '../../support/race';

describeRaces('leases', { redis: true }, (stack, peer) => {
  it('serves fair waiters of two processes in the order of their arrival', async () => {
    const key = await newCounter(stack);
    const barrier = new Barrier();
    const holder = withLockedTransaction(key, barrier.pass);
    await barrier.reached;
    const here = () => withLockedTransaction({ key, fair: true }, () => increment(stack, key));
    const there = () => incrementIn(peer, key, { fair: true });
    const turns = [];
    for (const arrive of [there, here, here, there, there, here, there, here]) {
      turns.push(arrive());
      await untilQueuedInRedis(stack, key, turns.length);
    }
    barrier.open();
    await holder;
    expect(await Promise.all(turns)).to.deep.equal([0, 1, 2, 3, 4, 5, 6, 7]);
  });

  it("waits for redis-semaphore's Mutex, and notices its release without a message", async () => {
    const key = await newCounter(stack);
    const mutex = new Mutex(stack.redis!, key, { lockTimeout: 60_000, refreshInterval: 0 });
    await mutex.acquire();
    expect(await isBusyFor(peer, key)).to.equal(true);
    const waiter = incrementIn(peer, key);
    await untilQueuedInRedis(stack, key);
    await increment(stack, key);
    await mutex.release();
    expect(await waiter).to.equal(1);
  });

  it("keeps redis-semaphore's Mutex out until it has committed", async () => {
    const key = uniqueKey();
    const mutex = new Mutex(stack.redis!, key, { acquireAttemptsLimit: 1, refreshInterval: 0 });
    expect(await withLockedTransaction(key, () => mutex.tryAcquire())).to.equal(false);
    expect(await mutex.tryAcquire()).to.equal(true);
    await mutex.release();
  });

  it('tells a waiter that gives up which process and method has the key', async () => {
    const key = uniqueKey();
    const error = await withLockedTransaction(key, function restock() {
      return incrementIn(peer, key, { waitMs: 0 }).catch((thrown) => thrown);
    });
    expect(error).to.include({ name: 'LockTimeoutError', key });
    expect(error.holder).to.include({ pid: process.pid, method: 'restock' });
  });
});
