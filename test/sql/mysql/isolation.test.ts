import { expect } from 'chai';
import { withLockedTransaction, withTransaction } from 'locked-transactional';
import type { DataSource, EntitySubscriberInterface } from 'typeorm';
import { answerTo } from '../../support/faults/scene';
import { describeStack, uniqueKey, useStack } from '../../support/stack';
import { openSession } from '../raw-session';
import { failureOf, mysqlTargets } from './support';

for (const target of mysqlTargets) {
  describe(`an isolation level that is set with SQL: ${describeStack(target)}`, () => {
    const stack = useStack<{ dataSource: DataSource }>({ ...target, poolSize: 1 });
    const setSession = (level: string) => stack.query(`SET SESSION TRANSACTION ISOLATION LEVEL ${level}`);

    it('does not hide the snapshot of the transaction that is open', async () => {
      await setSession('REPEATABLE READ');
      const call = withTransaction(async () => {
        await setSession('READ COMMITTED');
        await stack.rows.read('any');
        await withLockedTransaction(uniqueKey(), () => {});
      });
      expect((await failureOf(call)).name).to.equal('StaleSnapshotError');
    });

    it('does not hide that snapshot from inside a procedure either', async () => {
      const session = await openSession(target.dialect, stack.options.url!);
      const body = 'BEGIN SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED; END';
      await session.run('DROP PROCEDURE IF EXISTS read_anything', `CREATE PROCEDURE read_anything() ${body}`);
      await session.close();
      await setSession('REPEATABLE READ');
      const call = withTransaction(async () => {
        await stack.rows.read('any').then(() => stack.query('CALL read_anything()'));
        await withLockedTransaction(uniqueKey(), () => {});
      });
      expect((await failureOf(call)).name).to.equal('StaleSnapshotError');
    });

    if (target.orm !== 'typeorm') return;
    it("counts for a runner's next transaction", async () => {
      await setSession('READ COMMITTED');
      const runner = stack.dataSource.createQueryRunner();
      await runner.query('SET TRANSACTION ISOLATION LEVEL REPEATABLE READ');
      await runner.startTransaction();
      await runner.query('SELECT count(*) FROM counter');
      const call = withLockedTransaction({ key: uniqueKey(), transaction: runner }, () => {});
      expect((await failureOf(call.finally(() => runner.release()))).name).to.equal('StaleSnapshotError');
    });

    const NEXT_LEVEL = 'SET TRANSACTION ISOLATION LEVEL REPEATABLE READ';
    const subscribe = (subscriber: EntitySubscriberInterface) => void stack.dataSource.subscribers.push(subscriber);
    const lockAfterRead = (first: () => unknown = () => {}) =>
      answerTo(
        withTransaction(async () => {
          await first();
          await stack.rows.read('any');
          await withLockedTransaction(uniqueKey(), () => {});
        }),
      );
    afterEach(() => void stack.dataSource.subscribers.splice(0));

    it("counts for the connection's next transaction only, if it is sent through the pool", async () => {
      await setSession('READ COMMITTED');
      await stack.query(NEXT_LEVEL);
      expect([await lockAfterRead(), await lockAfterRead()]).to.deep.equal(['StaleSnapshotError', 'done']);
    });

    it('counts if a subscriber sends it before BEGIN', async () => {
      await setSession('READ COMMITTED');
      subscribe({ beforeTransactionStart: ({ queryRunner }) => queryRunner.query(NEXT_LEVEL) });
      expect(await lockAfterRead()).to.equal('StaleSnapshotError');
    });

    it("does not hide the snapshot if it is sent on the driver's connection", async () => {
      await setSession('REPEATABLE READ');
      const throughDriver = async () => {
        const connection = await stack.dataSource.manager.queryRunner!.connect();
        await connection.promise().query('SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED');
      };
      expect(await lockAfterRead(throughDriver)).to.equal('StaleSnapshotError');
    });

    for (const [sql, expected] of [
      ['SELECT count(*) FROM counter', 'StaleSnapshotError'],
      ['SET @user = 1', 'done'],
    ]) {
      it(`gives ${expected} if a query subscriber sends ${sql} between the level and BEGIN`, async () => {
        await setSession('REPEATABLE READ');
        subscribe({ afterQuery: ({ query, manager }) => (query.includes('LEVEL') ? manager.query(sql) : undefined) });
        const transaction = stack.dataSource.createQueryRunner();
        await transaction.startTransaction('READ COMMITTED');
        await transaction.query('SELECT count(*) FROM counter');
        const call = withLockedTransaction({ key: uniqueKey(), transaction }, () => {});
        expect(await answerTo(call.finally(() => transaction.release()))).to.equal(expected);
      });
    }

    it("takes no snapshot for a subscriber's statement before BEGIN", async () => {
      await setSession('REPEATABLE READ');
      subscribe({ beforeTransactionStart: ({ queryRunner }) => queryRunner.query('SET @user = 1') });
      expect(await answerTo(withTransaction(() => withLockedTransaction(uniqueKey(), () => {})))).to.equal('done');
    });
  });
}
