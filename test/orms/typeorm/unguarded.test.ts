import { expect } from 'chai';
import { withLockedTransaction, withTransaction } from 'locked-transactional';
import { typeormDatabase } from 'locked-transactional/typeorm';
import { failureOf, newDataSource, openApp, refuse, type App } from './app';

/** PostgreSQL, which the adapter takes for a database that it has no guard for. */
async function openDisguised(guard: boolean, options = {}): Promise<App> {
  const dataSource = await (await newDataSource('postgres', options)).initialize();
  Object.assign(dataSource.options, { type: 'mssql' });
  const database = typeormDatabase(dataSource, { guard });
  Object.assign(dataSource.options, { type: 'postgres' });
  return openApp(dataSource, { database });
}

describe('a TypeORM driver that has no guard', function () {
  this.timeout(600_000);
  let app: App;
  afterEach(() => app?.close());

  it('runs transactions, and refuses a locked call with the way to accept that', async () => {
    app = await openDisguised(true);
    await withTransaction(() => app.add('a'));
    const locked = () => withLockedTransaction('key', () => app.add('b'));
    for (const call of [locked, () => withTransaction(locked)]) {
      expect((await failureOf(call())).message).to.include('{ guard: false }');
    }
    expect([await app.names(), app.handle.locks()]).to.deep.equal([['a'], []]);
  });

  it('keeps the calls of one process apart with guard: false', async () => {
    app = await openDisguised(false);
    const next = () => withLockedTransaction('key', async () => app.add(String(await app.authors.count())));
    await Promise.all([next(), next(), next()]);
    expect(await app.names()).to.deep.equal(['0', '1', '2']);
  });

  it('refuses readOnly, which it cannot enforce', async () => {
    app = await openDisguised(false);
    expect(await failureOf(withTransaction({ readOnly: true }, app.names))).to.include({ name: 'PropagationError' });
  });

  it('has savepoints, and commits although one was left open', async () => {
    app = await openDisguised(false);
    await withLockedTransaction('key', async () => {
      await failureOf(withTransaction({ propagation: 'NESTED' }, () => app.add('undone').then(refuse)));
      await app.dataSource.manager.queryRunner!.startTransaction();
      await app.add('kept');
    });
    // Two reads at once, so that one is on another connection.
    expect(await Promise.all([app.names(), app.names()])).to.deep.equal([['kept'], ['kept']]);
  });

  it('rolls back before the connection is used again, when a statement outlasts timeoutMs', async () => {
    app = await openDisguised(false, { poolSize: 1 });
    const slow = () => app.add('undone').then(() => app.dataSource.query('SELECT pg_sleep(1.6)'));
    expect(await failureOf(withTransaction({ timeoutMs: 200 }, slow))).to.include({ name: 'TransactionTimeoutError' });
    expect(await app.names()).to.deep.equal([]);
  });
});
