import { expect } from 'chai';
import { LockedTransactional, LockTimeoutError, PropagationError, withLockedTransaction } from 'locked-transactional';
import type { DataSource, EntityManager, QueryRunner } from 'typeorm';
import { Counter } from '../../support/backends/typeorm';
import type { Stack } from '../../support/stack';
import {
  describeRaces,
  failureOf,
  increment,
  incrementIn,
  isBusyFor,
  newCounter,
  refuse,
  Refused,
  SERVERS,
} from '../../support/race';

async function onRunner(stack: Stack, work: (runner: QueryRunner) => Promise<void>): Promise<void> {
  const runner = (stack as Stack & { dataSource: DataSource }).dataSource.createQueryRunner();
  await runner.startTransaction(stack.options.dialect === 'sqlite' ? undefined : 'READ COMMITTED');
  try {
    await work(runner);
  } finally {
    if (runner.isTransactionActive) await runner.rollbackTransaction();
    await runner.release();
  }
}

describeRaces('transactions started by hand', { orm: 'typeorm' }, (stack, peer) => {
  class Service {
    @LockedTransactional({ key: '{0}', transaction: (_key: string, manager: EntityManager) => manager })
    async increment(key: string, manager: EntityManager) {
      const { value } = await manager.findOneByOrFail(Counter, { id: key });
      await manager.update(Counter, { id: key }, { value: value + 1 });
    }
  }

  const calls: Record<string, (key: string, runner: QueryRunner) => Promise<unknown>> = {
    'the runner': (key, transaction) => withLockedTransaction({ key, transaction }, () => increment(stack, key)),
    'its manager': (key, { manager }) => new Service().increment(key, manager),
  };
  const endings = [
    ['commitTransaction', 1],
    ['rollbackTransaction', 0],
  ] as const;

  for (const [given, call] of Object.entries(calls)) {
    for (const [ending, stored] of endings) {
      it(`keeps the key until ${ending}(), given ${given}`, async () => {
        const key = await newCounter(stack);
        await onRunner(stack, async (runner) => {
          await call(key, runner);
          expect(await isBusyFor(peer, key)).to.equal(true);
          const waiter = incrementIn(peer, key);
          await runner[ending]();
          expect(await waiter).to.equal(stored);
        });
        expect(await stack.rows.read(key)).to.equal(stored + 1);
      });
    }
  }

  it('rolls back and frees the key of a runner that is released without an ending', async () => {
    const key = await newCounter(stack);
    await onRunner(stack, async (runner) => {
      await calls['the runner'](key, runner);
      await runner.release();
      expect(await incrementIn(peer, key, { waitMs: 0 })).to.equal(0);
    });
  });

  // The backend's `rows` write through a repository and a manager that it took before the adapter existed.
  it('hides and undoes the writes of a repository and a manager that were stored before configure', async () => {
    const key = await newCounter(stack);
    const ids = [key, `${key}:new`];
    const seenByPeer = () => peer.run(({ rows }, ids) => Promise.all(ids.map((id) => rows.read(id))), ids);
    const call = withLockedTransaction(key, async () => {
      await stack.rows.update(ids[0], 5);
      await stack.rows.insert(ids[1], 5);
      expect(await seenByPeer()).to.deep.equal([0, null]);
      await refuse();
    });
    expect(await failureOf(call)).to.be.instanceOf(Refused);
    expect(await seenByPeer()).to.deep.equal([0, null]);
  });
});

describeRaces(
  'the transaction option forgotten',
  { orm: 'typeorm', dialects: SERVERS, redis: false },
  (stack, peer) => {
    it('fails instead of unlocking early', async () => {
      const key = await newCounter(stack);
      await onRunner(stack, async ({ manager }) => {
        const call = withLockedTransaction(key, () => manager.update(Counter, { id: key }, { value: 1 }));
        const error = await failureOf(call);
        expect(error).to.be.instanceOf(PropagationError);
        expect(error.message).to.include('transaction option');
        await manager.queryRunner!.commitTransaction();
      });
      expect(await incrementIn(peer, key)).to.equal(0);
    });
  },
);

describeRaces(
  'the transaction option forgotten',
  { orm: 'typeorm', dialects: ['sqlite'], redis: false },
  (stack, peer) => {
    it('never runs the method, since the runner has the one connection', async () => {
      const key = await newCounter(stack);
      await onRunner(stack, async () => {
        expect(await failureOf(withLockedTransaction({ key, waitMs: 50 }, refuse))).to.be.instanceOf(LockTimeoutError);
      });
      expect(await incrementIn(peer, key)).to.equal(0);
    });
  },
);
