import { expect } from 'chai';
import { withTransaction } from 'locked-transactional';
import { Mutex } from 'redis-semaphore';
import type { PeerContext } from '../../support/peer';
import { describeRaces, increment, newCounter, SERVERS } from '../../support/race';

async function incrementUnderMutex({ withTransaction, rows, redis, require, tell }: PeerContext, key: string) {
  const mutex = new (require('redis-semaphore').Mutex)(redis, key);
  await withTransaction(async () => {
    await mutex.acquire();
    const seen = (await rows.read(key))!;
    tell('read');
    await rows.update(key, seen + 1);
    await mutex.release();
  });
}

// The interleaving that holders.test.ts rules out. If this stopped losing an update, those tests would prove nothing.
describeRaces('control, a mutex that unlocks before the commit', { dialects: SERVERS, redis: true }, (stack, peer) => {
  it('loses an update', async () => {
    const key = await newCounter(stack);
    const mutex = new Mutex(stack.redis!, key);
    let second;
    await withTransaction(async () => {
      await mutex.acquire();
      second = peer.run(incrementUnderMutex, key);
      await increment(stack, key);
      await mutex.release();
      await peer.reached('read');
    });
    await second;
    expect(await stack.rows.read(key)).to.equal(1);
  });
});
