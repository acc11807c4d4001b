import { expect } from 'chai';
import { withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import type { DataSource, QueryRunner } from 'typeorm';
import { Counter } from '../../support/backends/typeorm';
import { answerTo } from '../../support/faults/scene';
import { increment, newCounter, queued, refuse } from '../../support/race';
import { uniqueKey, type Target } from '../../support/stack';
import { loseDeadlock } from './support/failures';
import type { Scene } from './support/scene';

export function handSetSavepointCases(scene: Scene, { dialect }: Target): void {
  const { stack } = scene;
  const dataSource = () => (stack as unknown as { dataSource: DataSource }).dataSource;

  describe('a savepoint that is set by hand', () => {
    for (const order of ['inside', 'before', 'after']) {
      it(`never undoes a parallel call's write in silence, if that comes ${order} it`, async () => {
        const key = await newCounter(stack);
        const barrier = scene.barrier();
        const call = withLockedTransaction(key, async () => {
          const runner = dataSource().manager.queryRunner!;
          const sibling = withTransaction(() => barrier.pass().then(() => increment(stack, key)));
          const letSiblingRun = (at: string) => at === order && (barrier.open(), sibling);
          await barrier.reached;
          await letSiblingRun('before');
          await runner.startTransaction();
          await withTransaction(() => stack.rows.insert(`${key}:own`, 1));
          await letSiblingRun('inside');
          await runner.rollbackTransaction();
          await letSiblingRun('after');
        });
        expect([await answerTo(call), await stack.rows.read(key)]).to.deep.equal(
          order === 'inside' ? ['UnexpectedRollbackError', 0] : ['done', 1],
        );
      });
    }

    it("is never undone in silence by a parallel call's rollback", async () => {
      const key = await newCounter(stack);
      const [first, second] = [scene.barrier(), scene.barrier()];
      const call = withLockedTransaction(key, async () => {
        const runner = dataSource().manager.queryRunner!;
        const undoing = withTransaction(() =>
          runner
            .startTransaction()
            .then(first.pass)
            .then(() => runner.rollbackTransaction()),
        );
        await first.reached;
        const keeping = withTransaction(async () => {
          await runner.startTransaction();
          await increment(stack, key).then(second.pass);
          await runner.commitTransaction();
        });
        await second.reached;
        first.open();
        await undoing.then(() => second.open());
        await keeping;
      });
      expect([await answerTo(call), await stack.rows.read(key)]).to.deep.equal(['UnexpectedRollbackError', 0]);
    });

    it('does not lift the failure of a parallel call that wrote before it', async () => {
      const key = await newCounter(stack);
      const barrier = scene.barrier();
      const call = withTransaction(async () => {
        const runner = dataSource().manager.queryRunner!;
        const sibling = answerTo(
          withLockedTransaction(key, () => increment(stack, key).then(barrier.pass).then(refuse)),
        );
        await barrier.reached;
        await runner.startTransaction();
        barrier.open();
        await sibling;
        await runner.rollbackTransaction();
      });
      expect([await answerTo(call), await stack.rows.read(key)]).to.deep.equal(['UnexpectedRollbackError', 0]);
    });

    for (const listener of ['afterTransactionStart', 'afterTransactionCommit']) {
      it(`leaves the right work standing when ${listener} throws`, async () => {
        const key = await newCounter(stack);
        const { subscribers } = dataSource();
        await withLockedTransaction(key, async () => {
          const runner = dataSource().manager.queryRunner!;
          await increment(stack, key);
          await runner.startTransaction();
          if (listener === 'afterTransactionStart') await increment(stack, key);
          subscribers.push({ [listener]: refuse });
          await answerTo(listener === 'afterTransactionStart' ? runner.startTransaction() : runner.commitTransaction());
          subscribers.pop();
          await answerTo(runner.rollbackTransaction());
        });
        expect(await stack.rows.read(key)).to.equal(1);
      });
    }

    it('does not undo half of a call that is still running', async () => {
      const key = await newCounter(stack);
      const barrier = scene.barrier();
      const call = withLockedTransaction(key, async () => {
        const runner = dataSource().manager.queryRunner!;
        await runner.startTransaction();
        const twice = withTransaction(() =>
          increment(stack, key)
            .then(barrier.pass)
            .then(() => increment(stack, key)),
        );
        await barrier.reached;
        await runner.rollbackTransaction();
        barrier.open();
        await twice;
      });
      expect([await answerTo(call), await stack.rows.read(key)]).to.deep.equal(['UnexpectedRollbackError', 0]);
    });

    const sellInTwoSteps = (key: string, between: () => Promise<void>, transaction?: QueryRunner) =>
      withLockedTransaction({ key, transaction }, async () => {
        await increment(stack, key).then(between);
        await stack.rows.insert(`${key}:order`, 1);
      });
    const WAYS = {
      "TypeORM's": [(on: QueryRunner) => on.startTransaction(), (on: QueryRunner) => on.rollbackTransaction()],
      raw: [(on: QueryRunner) => on.query('SAVEPOINT own'), (on: QueryRunner) => on.query('ROLLBACK TO SAVEPOINT own')],
    };

    for (const [kind, [set, undo]] of Object.entries(WAYS)) {
      it(`does not leave a call half done whose caller has ended: ${kind}`, async () => {
        const key = await newCounter(stack);
        const barrier = scene.barrier();
        const call = withLockedTransaction(key, async () => {
          const runner = dataSource().manager.queryRunner!;
          await set(runner);
          await withTransaction(() => (void answerTo(sellInTwoSteps(key, barrier.pass)), barrier.reached));
          await undo(runner).then(() => barrier.open());
        });
        expect([await answerTo(call), await stack.rows.read(`${key}:order`)]).to.deep.equal([
          'UnexpectedRollbackError',
          undefined,
        ]);
      });

      for (const isRunning of [true, false]) {
        it(`knows that the first call to join ${isRunning ? 'is still running' : 'has ended'}: ${kind}`, async () => {
          const key = await newCounter(stack);
          const barrier = scene.barrier();
          const runner = dataSource().createQueryRunner();
          scene.afterTest(() => runner.release());
          await runner.startTransaction('READ COMMITTED').then(() => set(runner));
          const sale = sellInTwoSteps(key, isRunning ? barrier.pass : async () => {}, runner);
          await (isRunning ? barrier.reached : sale);
          await undo(runner).then(() => barrier.open());
          await answerTo(sale);
          expect([await answerTo(runner.commitTransaction()), await stack.rows.read(`${key}:order`)]).to.deep.equal([
            isRunning ? 'UnexpectedRollbackError' : 'done',
            undefined,
          ]);
        });
      }
    }

    it('goes with its batch member, so that a later one cannot roll back to it', async () => {
      const key = await newCounter(stack);
      const sell = () => stack.query('SAVEPOINT own').then(() => increment(stack, key));
      const members = await queued(key, [sell, () => stack.query('ROLLBACK TO SAVEPOINT own')]);
      const answers = await Promise.all(members.map(answerTo));
      expect([...answers, await stack.rows.read(key)]).to.deep.equal(['done', 'QueryFailedError', 1]);
    });

    if (dialect === 'postgres') return;
    it("does not end the transaction around it after InnoDB's rollback", async () => {
      const key = uniqueKey();
      const runner = dataSource().createQueryRunner();
      scene.afterTest(() => runner.release());
      await runner.startTransaction('READ COMMITTED');
      await withLock({ key, transaction: runner }, () => {});
      await runner.startTransaction();
      await loseDeadlock(scene.outsider, (id) => runner.manager.update(Counter, { id }, { value: 1 }));
      await runner.rollbackTransaction();
      const late = await answerTo(runner.manager.insert(Counter, { id: key, value: 1 }));
      await runner.rollbackTransaction();
      expect([late, await stack.rows.read(key)]).to.deep.equal(['TransactionEndedError', undefined]);
    });
  });
}
