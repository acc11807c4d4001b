import { expect } from 'chai';
import { beforeCommit, current, withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import type { DataSource, QueryRunner, TransactionCommitEvent } from 'typeorm';
import { Counter } from '../../support/backends/typeorm';
import { answerTo } from '../../support/faults/scene';
import { increment, incrementIn, newCounter, until } from '../../support/race';
import { uniqueKey, type Target } from '../../support/stack';
import { loseDeadlock } from './support/failures';
import { LEASE_MS, NEW, type Scene } from './support/scene';

/** Transactions that the user starts by hand. */
export function runnerCases(scene: Scene, { dialect }: Target): void {
  const { stack, peer } = scene;
  const dataSource = () => (stack as unknown as { dataSource: DataSource }).dataSource;
  const readOn = ({ manager }: Pick<QueryRunner, 'manager'>, id: string) => manager.findOneBy(Counter, { id });

  async function start(isolation: 'READ COMMITTED' | 'REPEATABLE READ' = 'READ COMMITTED'): Promise<QueryRunner> {
    const runner = dataSource().createQueryRunner();
    scene.afterTest(() => runner.release());
    scene.afterTest(() => runner.isTransactionActive && runner.rollbackTransaction());
    await runner.startTransaction(isolation);
    return runner;
  }

  describe('a read under a lock, through a snapshot that is older', () => {
    const ways = {
      'its runner': readOn,
      'a call that joins it': (runner: QueryRunner, key: string) =>
        withTransaction({ transaction: runner }, () => stack.rows.read(key)),
    };
    for (const [way, read] of Object.entries(ways)) {
      it(`is refused through ${way}, unless the snapshot is yet to be taken`, async () => {
        const key = await newCounter(stack);
        const runner = await start('REPEATABLE READ');
        const twice = () => withLock(key, () => read(runner, key).then(() => read(runner, key)));
        expect(await answerTo(twice())).to.equal('done');
        const other = await start('REPEATABLE READ');
        await readOn(other, key);
        await incrementIn(peer, key);
        expect(await answerTo(withLock(key, () => read(other, key)))).to.equal('StaleSnapshotError');
      });
    }

    it('is refused through the manager of a suspended transaction', async () => {
      const key = await newCounter(stack);
      const outer = dataSource().transaction('REPEATABLE READ', async (manager) => {
        await readOn({ manager }, key);
        await withLockedTransaction({ key, ...NEW }, () => readOn({ manager }, key));
      });
      expect(await answerTo(outer)).to.equal('StaleSnapshotError');
    });

    it('is refused to a call that re-enters the key, since a sibling may have written', async () => {
      const key = await newCounter(stack);
      const answer = await withLock(key, async () => {
        const runner = await start('REPEATABLE READ');
        await readOn(runner, key);
        await withLock(key, () => increment(stack, key));
        return answerTo(withLock(key, () => readOn(runner, key)));
      });
      expect(answer).to.equal('StaleSnapshotError');
    });

    it('is refused if the snapshot was taken while the call waited for its key', async () => {
      const key = await newCounter(stack);
      const free = await scene.holdInPeer(key);
      const runner = await start('REPEATABLE READ');
      const call = answerTo(withLockedTransaction(key, () => readOn(runner, key)));
      await scene.untilAwaited(key);
      await readOn(runner, key);
      await free();
      expect(await call).to.equal('StaleSnapshotError');
    });
  });

  describe('a write in a transaction that is begun under a lock and left open', () => {
    type Way = (write: () => Promise<unknown>, runner: QueryRunner) => unknown;
    const ways: Record<string, Way> = {
      'the method': (write) => write(),
      'the method, which then passes the runner to another key': (write, transaction) =>
        write().then(() => withLock({ key: uniqueKey(), transaction }, () => {})),
      'a beforeCommit hook': (write) => beforeCommit(write),
      'a joined call that nobody awaits': (write) => void withTransaction(() => stack.query('SELECT 1').then(write)),
      'a beforeTransactionCommit subscriber': (write) => {
        const subscriber = { beforeTransactionCommit: () => (stop(), write()) };
        const stop = () => dataSource().subscribers.includes(subscriber) && dataSource().subscribers.pop();
        dataSource().subscribers.push(subscriber);
        scene.afterTest(stop);
      },
    };
    for (const [way, use] of Object.entries(ways)) {
      it(`is refused if it comes from ${way}`, async () => {
        const key = await newCounter(stack);
        const call = withLockedTransaction(key, async () => {
          const runner = await start();
          await use(() => runner.manager.update(Counter, key, { value: 1 }), runner);
        });
        expect(await answerTo(call)).to.equal('PropagationError');
      });
    }

    it('is waited for if its commit has been started', async () => {
      const key = await newCounter(stack);
      await withLockedTransaction(key, async () => {
        const runner = await start();
        await runner.manager.update(Counter, key, { value: 1 });
        void runner.commitTransaction();
      });
      expect(await stack.rows.read(key)).to.equal(1);
    });
  });

  for (const listener of dialect === 'postgres' ? [] : ['beforeQuery', 'afterQuery']) {
    it(`stores nothing after InnoDB's rollback, although ${listener} has caught it`, async () => {
      const key = await newCounter(stack);
      let armed = true;
      dataSource().subscribers.push({
        [listener]({ query, queryRunner }: { query: string; queryRunner: QueryRunner }) {
          if (!armed || !query.startsWith('INSERT')) return undefined;
          armed = false;
          return loseDeadlock(scene.outsider, (id) => queryRunner.manager.update(Counter, { id }, { value: 1 }));
        },
      });
      scene.afterTest(() => dataSource().subscribers.pop());
      const call = withLockedTransaction(key, () =>
        stack.rows.insert(`${key}:own`, 1).then(() => increment(stack, key)),
      );
      expect([await answerTo(call), await stack.rows.read(key), await stack.rows.read(`${key}:own`)]).to.deep.equal([
        'TransactionEndedError',
        0,
        undefined,
      ]);
    });
  }

  it("counts a read on the driver's own connection as the transaction's snapshot", async () => {
    const key = await newCounter(stack);
    const answer = await withTransaction({ isolation: 'REPEATABLE READ' }, async () => {
      const client = await dataSource().manager.queryRunner!.connect();
      await new Promise((resolve) => client.query('SELECT count(*) FROM counter', resolve));
      return answerTo(withLockedTransaction(key, () => increment(stack, key)));
    });
    expect(answer).to.equal('StaleSnapshotError');
  });

  describe('a transaction that is started by hand', () => {
    for (const earlier of ['no key', 'another key']) {
      it(`has a snapshot once a call with ${earlier} has used the driver's connection, and is not committed`, async () => {
        const [key, row] = [await newCounter(stack), uniqueKey()];
        const runner = dataSource().createQueryRunner();
        scene.afterTest(() => runner.release());
        const client = await runner.connect();
        const insert = () => new Promise((end) => client.query(`INSERT INTO counter VALUES ('${row}', 7)`, end));
        const transaction = runner;
        await runner.startTransaction('REPEATABLE READ');
        await (earlier === 'no key'
          ? withTransaction({ transaction }, insert)
          : withLockedTransaction({ key: uniqueKey(), transaction }, insert));
        const answer = await answerTo(withLockedTransaction({ key, transaction }, () => increment(stack, key)));
        await runner.rollbackTransaction();
        expect([answer, await stack.rows.read(row)]).to.deep.equal(['StaleSnapshotError', undefined]);
      });
    }

    it('refuses a locked write if it was begun with SQL, until it has ended', async () => {
      const key = await newCounter(stack);
      const runner = dataSource().createQueryRunner();
      scene.afterTest(() => runner.release());
      const write = () => answerTo(withLockedTransaction(key, () => runner.manager.update(Counter, key, { value: 1 })));
      await runner.query('START TRANSACTION');
      const inside = await write();
      await runner.query('ROLLBACK');
      expect([inside, await write()]).to.deep.equal(['PropagationError', 'done']);
    });

    it('cannot be joined once TypeORM is committing it', async () => {
      const key = uniqueKey();
      const runner = await start();
      let answer: string | undefined;
      dataSource().subscribers.push({
        beforeTransactionCommit: async ({ queryRunner }: TransactionCommitEvent) =>
          (answer = await answerTo(withLock({ key, transaction: queryRunner }, () => {}))),
      });
      scene.afterTest(() => dataSource().subscribers.pop());
      await runner.commitTransaction();
      expect([answer, stack.handle.locks()]).to.deep.equal(['PropagationError', []]);
    });

    it('makes a lock answer "done" once it has committed, whatever becomes of the lease', async () => {
      const key = await newCounter(stack);
      await withLock({ key, leaseMs: LEASE_MS }, async () => {
        const runner = await start();
        await runner.manager.update(Counter, { id: key }, { value: 1 });
        await runner.commitTransaction();
        if (await stack.redis?.del(`mutex:${key}`)) await until('the lease is lost', () => current()!.signal.aborted);
      });
      expect(await stack.rows.read(key)).to.equal(1);
    });
  });
}
