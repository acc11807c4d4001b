// The release's adapter and store use only the interfaces that it exported, as those of other authors do.
import { expect } from 'chai';
import { withLockedTransaction, withTransaction, type LockStore } from 'locked-transactional';
import { conformanceSuite } from 'locked-transactional/testing';
import { answerTo } from '../support/faults/scene';
import { Barrier, failureOf, increment, newCounter, SERVERS } from '../support/race';
import { requireReleased } from '../support/release';
import { describeStack, targets, useStack } from '../support/stack';

for (const { orm, dialect } of targets) {
  const adapters = orm === 'typeorm' ? [orm, 'typeorm-released'] : [orm];
  for (const adapter of adapters) {
    describe(`the release's Redis store: conformance with ${adapter} on ${dialect}`, () => {
      const stack = useStack({ orm: adapter, dialect, redis: true });
      let locks: LockStore;
      before(() => void (locks = requireReleased('locked-transactional/redis').redisLocks(stack.redis)));
      conformanceSuite(it, () => ({ ...stack, locks }));
    });
  }
  if (orm !== 'typeorm') continue;

  describe(`the release's TypeORM adapter: conformance on ${dialect}, without Redis`, () => {
    const stack = useStack({ orm: 'typeorm-released', dialect });
    conformanceSuite(it, () => stack);
  });
  if (!SERVERS.includes(dialect)) continue;

  for (const redis of [false, true]) {
    describe(`what the release's adapter cannot do: ${describeStack({ orm, dialect, redis })}`, () => {
      const stack = useStack({ orm: 'typeorm-released', dialect, redis });

      it('keep the guard for a child that outlives its parent, which therefore gets LockLostError', async () => {
        const key = await newCounter(stack);
        const barrier = new Barrier();
        let child!: Promise<string>;
        const work = () => barrier.pass().then(() => increment(stack, key));
        await withLockedTransaction(key, async () => {
          child = answerTo(withTransaction({ propagation: 'REQUIRES_NEW' }, work));
          await Promise.race([barrier.reached, child]);
        });
        barrier.open();
        expect([await child, await stack.rows.read(key)]).to.deep.equal(['LockLostError', 0]);
      });

      it('check a statement outside any transaction, which is therefore sent after the key is lost', async () => {
        const key = await newCounter(stack);
        const barrier = new Barrier();
        let write!: Promise<string>;
        const work = () => (write = answerTo(barrier.pass().then(() => stack.rows.update(key, 1))));
        const parent = withLockedTransaction({ key, timeoutMs: 500 }, () =>
          withTransaction({ propagation: 'NOT_SUPPORTED' }, work),
        );
        expect((await failureOf(parent)).name).to.equal('TransactionTimeoutError');
        barrier.open();
        expect([await write, await stack.rows.read(key)]).to.deep.equal(['done', 1]);
      });
    });
  }
}
