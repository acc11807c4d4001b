import { expect } from 'chai';
import { withLockedTransaction, withTransaction } from 'locked-transactional';
import { answerTo } from '../../support/faults/scene';
import { increment, incrementIn, newCounter } from '../../support/race';
import { uniqueKey, type Target } from '../../support/stack';
import { NEW, type Scene } from './support/scene';

export function snapshotCases(scene: Scene, { dialect }: Target): void {
  const { stack, peer } = scene;
  const sell = (key: string) => answerTo(withLockedTransaction(key, () => increment(stack, key)));

  describe('a lock that is newer than the snapshot', () => {
    it('is refused although an earlier call took the key with allowStaleSnapshot', async () => {
      const key = await newCounter(stack);
      const answer = await withTransaction({ isolation: 'REPEATABLE READ' }, async () => {
        await stack.rows.read(key);
        await incrementIn(peer, key);
        await withLockedTransaction({ key, allowStaleSnapshot: true }, () => {});
        return sell(key);
      });
      expect([answer, await stack.rows.read(key)]).to.deep.equal(['StaleSnapshotError', 1]);
    });

    // test/sql/mysql has the same for a level that no call names.
    if (dialect !== 'postgres') return;
    it('is refused if a try at a busy guard has taken the snapshot, and the key is kept for the call', async () => {
      const [key, busy] = [await newCounter(stack), uniqueKey()];
      await scene.holdInPeer(busy);
      await stack.redis?.del(`mutex:${busy}`);
      const barrier = scene.barrier();
      let child!: Promise<string>;
      await withLockedTransaction(key, async () => {
        child = withTransaction({ ...NEW, isolation: 'REPEATABLE READ' }, async () => {
          await withLockedTransaction({ key: busy, waitMs: 0, onBusy: () => {} }, () => {});
          return barrier.pass().then(() => sell(key));
        });
        await barrier.reached;
        await increment(stack, key);
      });
      barrier.open();
      expect(await child).to.equal('StaleSnapshotError');
    });

    it('is refused if the method has set the level with SQL', async () => {
      const key = await newCounter(stack);
      const answer = await withTransaction({ isolation: 'READ COMMITTED' }, async () => {
        await stack.query('SET TRANSACTION ISOLATION LEVEL REPEATABLE READ');
        await stack.rows.read(key);
        return sell(key);
      });
      expect(answer).to.equal('StaleSnapshotError');
    });
  });
}
