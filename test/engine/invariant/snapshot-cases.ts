import { expect } from 'chai';
import { withLockedTransaction, withTransaction } from 'locked-transactional';
import { answerTo } from '../../support/faults/scene';
import { increment, incrementIn, newCounter } from '../../support/race';
import type { Target } from '../../support/stack';
import type { Scene } from './support/scene';

export function snapshotCases({ stack, peer }: Scene, { dialect }: Target): void {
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
