import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'chai';
import { withLock, withTransaction } from 'locked-transactional';
import { answerTo } from '../../support/faults/scene';
import { newCounter } from '../../support/race';
import { uniqueKey } from '../../support/stack';
import { POOL_SIZE, prepareSale, type Scene } from './support/scene';

/** Longer than a call waits for a connection before it gives way. No event shows that it did not. */
const GIVING_WAY_MS = 150;

export function busyPoolCases(scene: Scene): void {
  const { stack } = scene;

  describe('a child that waits for a connection when its parent ends', () => {
    it('keeps the key, although an unrelated call waits for a key inside its transaction', async () => {
      const [key, other] = [await newCounter(stack), uniqueKey()];
      const releaseOther = await scene.holdInPeer(other);
      const unrelated = answerTo(withTransaction(() => withLock(other, () => {})));
      await scene.untilAwaited(other);
      const freeConnections = await scene.occupyConnections(POOL_SIZE - 1);

      const hasRead = scene.barrier();
      const sell = async () => {
        const write = await prepareSale(stack, key);
        await hasRead.pass();
        await write();
      };
      let child!: Promise<string>;
      await withLock(key, () => Promise.race([(child = answerTo(withTransaction(sell))), sleep(1)]));
      await sleep(GIVING_WAY_MS);
      const stayedBusy = await withLock({ key, waitMs: 0, onBusy: () => true }, () => false);

      await releaseOther();
      expect(await unrelated).to.equal('done');
      await freeConnections();
      await Promise.race([hasRead.reached, child]);
      const rival = await scene.challenge(key);
      hasRead.open();
      expect(await child).to.equal('done');
      await rival.expectKeptOut();
      expect(stayedBusy, 'the key was busy while the child waited').to.equal(true);
    });
  });
}
