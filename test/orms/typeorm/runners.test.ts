import { expect } from 'chai';
import { afterCommit, afterRollback, withLockedTransaction, withTransaction } from 'locked-transactional';
import type { EntityManager, QueryRunner } from 'typeorm';
import { DIALECTS, failureOf, isLocked, refuse, useApp } from './app';
import { Author } from './entities';

for (const dialect of DIALECTS) {
  describe(`TypeORM's query runners on ${dialect}`, () => {
    const app = useApp(dialect);

    it('undoes the work, the hooks and the doom of a savepoint that was set by hand', async () => {
      const ran: string[] = [];
      await withLockedTransaction('key', async () => {
        const runner = app.dataSource.manager.queryRunner!;
        await runner.startTransaction();
        await app.add('kept');
        afterCommit(() => ran.push('kept'));
        await runner.commitTransaction();
        await runner.startTransaction();
        await app.add('undone');
        afterCommit(() => ran.push('undone'));
        await failureOf(withTransaction(refuse));
        await runner.rollbackTransaction();
      });
      expect([await app.names(), ran]).to.deep.equal([['kept'], ['kept']]);
    });

    it('refuses to end the transaction of a call by hand', async () => {
      const error = await failureOf(
        app.dataSource.transaction((manager) => app.add('a').then(() => manager.queryRunner!.commitTransaction())),
      );
      expect([error.name, await app.names()]).to.deep.equal(['PropagationError', []]);
    });

    const lateWork = (manager: EntityManager) => [
      () => manager.save(Author, { name: 'save' }),
      () => manager.getRepository(Author).insert({ name: 'insert' }),
      () => manager.query(`INSERT INTO ${app.authors.metadata.tableName} (name) VALUES ('query')`),
      () => manager.transaction((inner) => inner.insert(Author, { name: 'transaction' })),
    ];

    it("runs late work through a callback's manager outside the transaction that has committed", async () => {
      const manager = await app.dataSource.transaction(async (manager) => manager);
      for (const work of lateWork(manager)) await work();
      await failureOf(manager.transaction((inner) => inner.insert(Author, { name: 'undone' }).then(refuse)));
      expect(await app.names()).to.deep.equal(['insert', 'query', 'save', 'transaction']);
    });

    it("refuses late work through a callback's manager after a rollback", async () => {
      let manager!: EntityManager;
      await failureOf(app.dataSource.transaction((given) => ((manager = given), refuse())));
      for (const work of lateWork(manager))
        expect(await failureOf(work())).to.include({ name: 'TransactionEndedError' });
      expect(await app.names()).to.deep.equal([]);
    });

    describe('started by hand', () => {
      let runner: QueryRunner;
      beforeEach(() => (runner = app.dataSource.createQueryRunner()));
      afterEach(() => runner.release());
      const addLocked = (name: string) =>
        withLockedTransaction({ key: name, transaction: runner }, () => app.add(name));

      it('serves one transaction after another, with or without a call in it', async () => {
        for (const [name, end] of [
          ['a', 'commitTransaction'],
          ['b', 'rollbackTransaction'],
          ['c', 'commitTransaction'],
        ] as const) {
          await runner.startTransaction();
          await addLocked(name);
          expect(await isLocked(name)).to.equal(true);
          await runner[end]();
          expect([await isLocked(name), runner.isTransactionActive]).to.deep.equal([false, false]);
        }
        await runner.startTransaction();
        await runner.manager.insert(Author, { name: 'd' });
        await runner.rollbackTransaction();
        await withTransaction(() => app.add('e'));
        expect(await app.names()).to.deep.equal(['a', 'c', 'e']);
      });

      it('rolls back when it is released with its transaction open', async () => {
        let rolledBack = false;
        await runner.startTransaction();
        await addLocked('a');
        await withTransaction({ transaction: runner }, async () => afterRollback(() => (rolledBack = true)));
        await runner.release();
        await withTransaction(() => app.add('b'));
        expect([await app.names(), await isLocked('a'), rolledBack]).to.deep.equal([['b'], false, true]);
      });

      for (const [hook, end] of [
        [afterCommit, 'commitTransaction'],
        [afterRollback, 'rollbackTransaction'],
        [afterRollback, 'release'],
      ] as const) {
        it(`is free for ${hook.name} to use, after ${end}()`, async () => {
          await runner.startTransaction();
          await withTransaction({ transaction: runner }, () => hook(() => runner.manager.save(Author, { name: 'a' })));
          await runner[end]();
          expect(await app.names()).to.deep.equal(['a']);
        });
      }

      it('refuses to commit after a joined call threw, and takes the usual rollback then', async () => {
        await runner.startTransaction();
        await addLocked('a');
        await failureOf(withTransaction({ transaction: runner }, refuse));
        expect(await failureOf(runner.commitTransaction())).to.include({ name: 'UnexpectedRollbackError' });
        await runner.rollbackTransaction();
        expect([await app.names(), await isLocked('a')]).to.deep.equal([[], false]);
      });

      it("keeps a bystander's statement out of it", async () => {
        await runner.startTransaction();
        await addLocked('undone');
        const bystander = app.authors.save({ name: 'kept' });
        await new Promise(setImmediate);
        await runner.rollbackTransaction();
        await bystander;
        expect(await app.names()).to.deep.equal(['kept']);
      });

      it('is refused as the transaction option until it has a transaction', async () => {
        expect(await failureOf(addLocked('a'))).to.include({ name: 'PropagationError' });
      });
    });
  });
}

describe('savepoints set by hand on postgres', () => {
  const app = useApp('postgres');
  const guards = async () =>
    (await app.dataSource.query("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"))
      .length;
  const ways: Record<string, ((runner: QueryRunner) => Promise<unknown>)[]> = {
    "the runner's methods": [(runner) => runner.startTransaction(), (runner) => runner.rollbackTransaction()],
    SQL: [(runner) => runner.query('SAVEPOINT mine'), (runner) => runner.query('rollback to savepoint mine')],
  };
  for (const [way, [set, undo]] of Object.entries(ways)) {
    it(`takes the guard again after a rollback by ${way}`, () =>
      app.dataSource.transaction(async ({ queryRunner }) => {
        await set(queryRunner!);
        await withLockedTransaction('key', async () => {});
        await undo(queryRunner!);
        expect(await guards()).to.equal(1);
      }));
  }
});
