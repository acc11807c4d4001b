import { expect } from 'chai';
import { configure, withLockedTransaction, withTransaction, type Handle } from 'locked-transactional';
import { redisLocks } from 'locked-transactional/redis';
import { answerTo } from '../../support/faults/scene';
import { increment, newCounter } from '../../support/race';
import type { Backend } from '../../support/backends/backend';
import type { Scene } from './support/scene';

export function twoConfigurationsCases({ stack }: Scene): void {
  describe('two configurations on one database', () => {
    const database = 'second';
    let second: Backend;
    let handle: Handle;
    before(async () => {
      const { orm, dialect, url, defaults } = stack.options;
      second = await require(`../support/backends/${orm}`).open({ dialect, url, poolSize: 2, guard: true });
      const locks = stack.redis && redisLocks(stack.redis);
      handle = configure({ name: database, database: second.database, locks, defaults });
    });
    after(async () => {
      await handle?.close();
      await second?.close();
    });

    it("refuses a write of one's locked call into the other's older transaction", async () => {
      const key = await newCounter(stack);
      const call = withTransaction(() => withLockedTransaction({ key, database }, () => increment(stack, key)));
      expect([await answerTo(call), await stack.rows.read(key)]).to.deep.equal(['PropagationError', 0]);
    });

    it("allows a write into the other's younger transaction, which ends before the key", async () => {
      const key = await newCounter(stack);
      await withLockedTransaction({ key, database }, () => withTransaction(() => increment(stack, key)));
      expect(await stack.rows.read(key)).to.equal(1);
    });
  });
}
