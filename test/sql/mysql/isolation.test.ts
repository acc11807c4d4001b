import { expect } from 'chai';
import { withLockedTransaction, withTransaction } from 'locked-transactional';
import type { DataSource } from 'typeorm';
import { describeStack, uniqueKey, useStack } from '../../support/stack';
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
  });
}
