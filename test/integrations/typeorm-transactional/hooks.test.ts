import { expect } from 'chai';
import { configure, current, withLockedTransaction, type LockEvent } from 'locked-transactional';
import { typeormDatabase } from 'locked-transactional/typeorm';
import {
  addTransactionalDataSource,
  deleteDataSourceByName,
  initializeTransactionalContext,
  runInTransaction,
  runOnTransactionCommit,
  runOnTransactionComplete,
  runOnTransactionRollback,
} from 'locked-transactional/typeorm-transactional';
import { urlOf } from '../../support/shared-servers';
import { uniqueKey } from '../../support/stack';
import { createDatabase, failureOf, hooksDone, type TestDatabase } from './application';

describe("typeorm-transactional's hooks, with the root entry", () => {
  let database: TestDatabase;
  const key = uniqueKey();
  const fail = () => Promise.reject(new Error('failed'));
  const reconfigure = (more: object) => configure({ database: typeormDatabase(database.dataSource), ...more });

  before(async () => {
    database = createDatabase({ dialect: 'postgres', url: await urlOf('postgres') });
    initializeTransactionalContext();
    addTransactionalDataSource(database.dataSource);
    await database.open();
  });
  afterEach(() => reconfigure({}));
  after(async () => {
    deleteDataSourceByName('default');
    await reconfigure({}).close();
    await database.close();
  });

  let log: string[];
  beforeEach(() => (log = []));
  const watch = (label: string) => {
    runOnTransactionComplete(() => log.push(`${label} complete`));
    runOnTransactionCommit(() => log.push(`${label} commit, keys: ${current()?.keys}`));
    runOnTransactionRollback((error) => log.push(`${label} rollback: ${error.message}`));
  };

  it('run after a locked call has returned', async () => {
    await withLockedTransaction(key, () => runInTransaction(async () => watch('joined')));
    log.push('resumed');
    await hooksDone();
    await failureOf(withLockedTransaction(key, () => (watch('own'), fail())));
    await hooksDone();
    expect(log).to.deep.equal([
      'resumed',
      'joined commit, keys: undefined',
      'joined complete',
      'own rollback: failed',
      'own complete',
    ]);
  });

  it('belong to a REQUIRES_NEW transaction, but stay with the outer one in dataSource.transaction()', async () => {
    await runInTransaction(async () => {
      await failureOf(withLockedTransaction({ key, propagation: 'REQUIRES_NEW' }, () => (watch('root'), fail())));
      await failureOf(database.dataSource.transaction(() => (watch('native'), fail())));
    });
    await hooksDone();
    expect(log).to.deep.equal([
      'root rollback: failed',
      'root complete',
      'native commit, keys: undefined',
      'native complete',
    ]);
  });

  it('of a retried attempt do not commit', async () => {
    reconfigure({ defaults: { retry: 2 } });
    let attempt = 0;
    await runInTransaction(async () => {
      const own = ++attempt;
      runOnTransactionCommit(() => log.push(`attempt ${own}`));
      if (own === 1) await database.notes.query(`DO $$ BEGIN RAISE SQLSTATE '40001'; END $$`);
    });
    await hooksDone();
    expect(log).to.deep.equal(['attempt 2']);
  });

  it('report their errors, and let the others run', async () => {
    const failures: unknown[] = [];
    reconfigure({ onEvent: (event: LockEvent) => event.type === 'hookFailed' && failures.push(String(event.error)) });
    await runInTransaction(async () => {
      runOnTransactionCommit(() => expect.fail('thrown'));
      runOnTransactionCommit(fail);
      runOnTransactionCommit(() => log.push('third'));
    });
    await hooksDone();
    expect(failures).to.deep.equal(['AssertionError: thrown', 'Error: failed']);
    expect(log).to.deep.equal(['third']);
  });
});
