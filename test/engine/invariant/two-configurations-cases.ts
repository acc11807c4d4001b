import { randomBytes } from 'node:crypto';
import { expect } from 'chai';
import { configure, current, detach, withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import { redisLocks } from 'locked-transactional/redis';
import { answerTo } from '../../support/faults/scene';
import { increment, incrementIn, newCounter, queued, until } from '../../support/race';
import type { Backend } from '../../support/backends/backend';
import type { Target } from '../../support/stack';
import { AMOUNT, LEASE_MS, NEW, type Scene } from './support/scene';

export function twoConfigurationsCases(scene: Scene, target: Target): void {
  const { stack, peer } = scene;
  const database = 'second';

  /** For the rest of the test. It has not connected yet. */
  async function configureSecond(orm = stack.options.orm, url = stack.options.url): Promise<Backend> {
    const { dialect, defaults } = stack.options;
    const second = await require(`../../support/backends/${orm}`).open({ dialect, url, poolSize: 2, guard: true });
    const locks = stack.redis && redisLocks(stack.redis);
    const handle = configure({ name: database, database: second.database, locks, defaults });
    scene.afterTest(() => handle.close().then(() => second.close()));
    return second;
  }

  async function configureOtherDatabase(): Promise<void> {
    const name = `other_${randomBytes(6).toString('hex')}`;
    await scene.outsider.run(`CREATE DATABASE ${name}`);
    scene.afterTest(() => scene.outsider.run(`DROP DATABASE ${name}`));
    await configureSecond('typeorm', Object.assign(new URL(stack.options.url!), { pathname: name }).href);
  }

  /** Runs the work outside any transaction, under a key that is kept for it alone. */
  async function afterParent(key: string, work: () => Promise<unknown>): Promise<unknown> {
    const barrier = scene.barrier();
    let child!: Promise<unknown>;
    await withLockedTransaction(key, () => {
      child = withTransaction({ propagation: 'NOT_SUPPORTED' }, () => barrier.pass().then(work));
    });
    barrier.open();
    return child;
  }

  describe('two configurations on one database', () => {
    for (const lock of [withLockedTransaction, withLock]) {
      // Prisma hides its settings, and the suites that run on it have TypeORM too.
      for (const orm of new Set([target.orm, 'typeorm'])) {
        it(`refuses a write of ${lock.name} on ${orm} into the other's older transaction`, async () => {
          const key = await newCounter(stack);
          await configureSecond(orm);
          const call = withTransaction(() => lock({ key, database }, () => increment(stack, key)));
          expect([await answerTo(call), await stack.rows.read(key)]).to.deep.equal(['PropagationError', 0]);
        });
      }
    }

    it("allows a write into the other's younger transaction, which ends before the key", async () => {
      const key = await newCounter(stack);
      await configureSecond();
      await withLockedTransaction({ key, database }, () => withTransaction(() => increment(stack, key)));
      expect(await stack.rows.read(key)).to.equal(1);
    });

    const places: Record<string, (key: string, work: () => Promise<unknown>) => Promise<unknown>> = {
      'one transaction': (_key, work) => withTransaction({ isolation: 'READ COMMITTED' }, work),
      'a transaction that has the key': (key, work) =>
        withLockedTransaction({ key, isolation: 'READ COMMITTED' }, work),
      'a child that has outlived the holder': afterParent,
      'transactions of such a child': afterParent,
    };
    for (const [place, runIn] of Object.entries(places)) {
      it(`takes turns on a key in ${place}, although the two share no store`, async () => {
        const key = await newCounter(stack);
        const handle = configure({ name: database, database: stack.database });
        scene.afterTest(() => handle.close());
        const barrier = scene.barrier();
        const around = place.startsWith('transactions') ? withTransaction : (work: () => unknown) => work();
        const attempt = () => answerTo(withLockedTransaction({ key, database, waitMs: 0 }, () => {}));
        const answers = await runIn(key, async () => {
          const first = around(() => withLockedTransaction(key, barrier.pass));
          await barrier.reached;
          const during = await around(attempt);
          barrier.open();
          await first;
          return [during, await around(attempt)];
        });
        expect(answers).to.deep.equal(['LockTimeoutError', 'done']);
      });
    }

    it('works under a key of the other, although it has yet to connect', async () => {
      const key = await newCounter(stack);
      const second = await configureSecond();
      await withLockedTransaction(key, () => withTransaction({ database }, () => second.rows.update(key, 1)));
      expect(await stack.rows.read(key)).to.equal(1);
    });

    it("never reads stale in the other's batch, although it has yet to connect", async () => {
      const key = await newCounter(stack);
      const second = await configureSecond();
      const sell = async () => stack.rows.update(key, (await second.rows.read(key))! + 1);
      const answers = await Promise.all((await queued(key, [sell, sell, sell])).map(answerTo));
      expect(await stack.rows.read(key)).to.equal(answers.filter((answer) => answer === 'done').length);
    });

    it("refuses a write into the other's transaction, which outlasts a turn under their caller's key", async () => {
      const key = await newCounter(stack);
      const second = await configureSecond();
      const turn = () => withLockedTransaction(key, () => second.rows.update(key, 1));
      const call = withLockedTransaction(key, () => withTransaction({ database }, turn));
      expect([await answerTo(call), await stack.rows.read(key)]).to.deep.equal(['PropagationError', 0]);
    });

    it('re-enters a key that is kept for it, although it has yet to connect', async () => {
      const key = await newCounter(stack);
      await configureSecond();
      expect(await afterParent(key, () => withLockedTransaction({ key, database }, () => 'ran'))).to.equal('ran');
    });

    it("refuses a read through the other's older snapshot, unless the call allows that", async () => {
      const key = await newCounter(stack);
      await configureSecond();
      const answers = await withTransaction({ isolation: 'REPEATABLE READ' }, async () => {
        await stack.rows.read(key);
        await incrementIn(peer, key);
        const read = (allowStaleSnapshot: boolean) =>
          answerTo(withLockedTransaction({ key, database, allowStaleSnapshot }, () => stack.rows.read(key)));
        return [await read(false), await read(true)];
      });
      expect(answers).to.deep.equal(['StaleSnapshotError', 'done']);
    });
  });

  describe('a lock alone, in a transaction of another database', () => {
    it('stores nothing in its own database once it has lost its lease', async () => {
      const key = await newCounter(stack);
      await configureOtherDatabase();
      const write = () => stack.rows.update(key, AMOUNT);
      const method = async () => {
        await write();
        if (!stack.redis) return [];
        await stack.redis.del(`mutex:${key}`);
        await until('a renewal finds the lease gone', async () => (await answerTo(stack.rows.read(key))) !== 'done');
        await detach(() => stack.rows.update(key, 1));
        return [await answerTo(write()), await answerTo(withTransaction(NEW, write)), current()!.signal.aborted];
      };
      const answers = await withTransaction({ database }, () => withLock({ key, leaseMs: LEASE_MS }, method));
      expect([answers, await stack.rows.read(key)]).to.deep.equal(
        stack.redis ? [['LockLostError', 'LockLostError', false], 1] : [[], AMOUNT],
      );
    });
  });

  describe('a lock around a transaction of another database', () => {
    /** With Redis, the lease goes between the two steps. Returns what the second was told. */
    async function losingLease(key: string, first: () => Promise<unknown>, second: () => Promise<unknown>) {
      await configureOtherDatabase();
      const isLost = () => stack.events.some(({ type, keys }) => type === 'lost' && keys[0] === key);
      let answer!: Promise<string>;
      const method = () =>
        (answer = answerTo(
          first()
            .then(() => stack.redis?.del(`mutex:${key}`).then(() => until('the loss is noticed', isLost)))
            .then(second),
        ));
      await answerTo(withLock({ key, leaseMs: LEASE_MS, guard: false }, () => withTransaction({ database }, method)));
      return answer;
    }

    const nothing = async () => {};
    const WRITES: Record<string, (key: string, write: () => Promise<unknown>) => Promise<unknown>> = {
      'a statement': (_, write) => write(),
      'a transaction': (_, write) => withTransaction(write),
      'a locked transaction': (key, write) => withLockedTransaction(key, write),
    };
    for (const [name, send] of Object.entries(WRITES)) {
      it(`stores nothing through ${name} in its own database once it has lost its lease`, async () => {
        const key = await newCounter(stack);
        const first = name === 'a transaction' ? nothing : () => stack.rows.read(key);
        const answer = await losingLease(key, first, () => send(key, () => stack.rows.update(key, AMOUNT)));
        expect([answer, await stack.rows.read(key)]).to.deep.equal(
          stack.redis ? ['LockLostError', 0] : ['done', AMOUNT],
        );
      });
    }

    it('goes on under the guard, if it works in that database alone', async () => {
      const key = await newCounter(stack);
      expect(await losingLease(key, nothing, () => withLock({ key, database }, nothing))).to.equal('done');
    });
  });
}
