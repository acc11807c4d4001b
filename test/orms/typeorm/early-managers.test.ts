import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect } from 'chai';
import { current, withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import { Repository } from 'typeorm';
import { databaseUrl } from '../../support/stack';
import { DIALECTS, failureOf, isLocked, newDataSource, openApp, refuse, Refused, type App } from './app';
import { Author } from './entities';

const NAME_IT = "SET LOCAL application_name = 'tenant'";

for (const dialect of DIALECTS) {
  describe(`a repository whose manager is older than the adapter, on ${dialect}`, () => {
    let app: App;
    let early: App['authors'];
    let earlyQuery: (sql: string) => Promise<unknown[]>;
    let earlyBuilder: ReturnType<App['authors']['createQueryBuilder']>;
    before(async () => {
      const dataSource = await (await newDataSource(dialect)).initialize();
      early = new Repository(Author, dataSource.createEntityManager());
      earlyQuery = dataSource.query.bind(dataSource);
      earlyBuilder = early.createQueryBuilder();
      app = await openApp(dataSource);
    });
    afterEach(() => app.authors.createQueryBuilder().delete().execute());
    after(() => app.close());

    it('reads in the transaction of a lock, whatever the stack looks like', async () => {
      const { dataSource } = app;
      const { createQueryRunner } = dataSource;
      const { stackTraceLimit } = Error;
      dataSource.createQueryRunner = (...args) => createQueryRunner.apply(dataSource, args);
      Error.stackTraceLimit = 0;
      const table = app.authors.metadata.tableName;
      const count = async () => [
        await earlyBuilder.clone().getCount(),
        (await earlyQuery(`SELECT 1 FROM ${table}`)).length,
      ];
      const counts = await withLockedTransaction('key', () => app.add('new').then(count)).finally(() => {
        Object.assign(dataSource, { createQueryRunner });
        Error.stackTraceLimit = stackTraceLimit;
      });
      expect(counts).to.deep.equal([1, 1]);
    });

    it('saves and removes in the current transaction', async () => {
      const kept = await withLockedTransaction('key', () => early.save({ name: 'kept' }));
      const undone = async () => {
        await early.save({ name: 'undone' });
        await early.remove(kept);
        expect(await app.names()).to.deep.equal(['undone']);
        await refuse();
      };
      expect(await failureOf(withLockedTransaction('key', undone))).to.be.instanceOf(Refused);
      expect(await app.names()).to.deep.equal(['kept']);
    });

    it('leaves open a transaction that was started by hand', async () => {
      const runner = app.dataSource.createQueryRunner();
      await runner.startTransaction();
      await withTransaction({ transaction: runner }, () => early.save({ name: 'kept' }));
      await runner.commitTransaction();
      await runner.release();
      expect(await app.names()).to.deep.equal(['kept']);
    });

    const add = (name: string, then = async () => {}) =>
      early.manager.transaction((manager) => manager.insert(Author, { name }).then(then));

    if (dialect !== 'postgres') {
      it('begins a transaction of its own only outside any other', async () => {
        expect((await failureOf(withTransaction(() => add('a')))).message).to.include('before typeormDatabase');
        await add('a');
        expect(await app.names()).to.deep.equal(['a']);
      });
      return;
    }

    it('begins a transaction that calls and keys join, and that its caller is not in', async () => {
      const lock = () => withLockedTransaction('key', () => app.add('joined'));
      const undone = add('undone', async () => {
        await lock();
        expect(await isLocked('key')).to.equal(true);
        await refuse();
      });
      expect(current()).to.equal(undefined);
      expect(await failureOf(undone)).to.be.instanceOf(Refused);
      await add('kept');
      expect([current(), await isLocked('key'), await app.names()]).to.deep.equal([undefined, false, ['kept']]);
    });

    it('sets a savepoint inside a transaction', async () => {
      await withLockedTransaction('key', () => add('kept').then(() => failureOf(add('undone', refuse))));
      await failureOf(withTransaction(() => add('undone with its caller').then(refuse)));
      expect(await app.names()).to.deep.equal(['kept']);
    });

    it('joins behind a Proxy, and behind a wrapper that sends a statement', async () => {
      const { dataSource } = app;
      const { createQueryRunner } = dataSource;
      dataSource.createQueryRunner = (...args) => {
        const runner = createQueryRunner.apply(dataSource, args);
        const { startTransaction } = runner;
        runner.startTransaction = async () => void (await startTransaction.call(runner), await runner.query(NAME_IT));
        return runner;
      };
      const read = (manager) => Promise.all([manager.count(Author), manager.query('SHOW application_name')]);
      const seen = await withTransaction(() =>
        app.add('uncommitted').then(() => new Proxy(early.manager, {}).transaction(read)),
      ).finally(() => Object.assign(dataSource, { createQueryRunner }));
      expect(seen).to.deep.equal([1, [{ application_name: 'tenant' }]]);
    });

    it('leaves alone a transaction that its callback starts by hand', async () => {
      const runner = app.dataSource.createQueryRunner();
      await failureOf(early.manager.transaction(() => runner.startTransaction().then(refuse)));
      await runner.manager.insert(Author, { name: 'kept' });
      await runner.commitTransaction().finally(() => runner.release());
      expect(await app.names()).to.deep.equal(['kept']);
    });

    it('takes the guard of a lock around it', async () => {
      const own = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()";
      const guards = await withLock('key', () => early.manager.transaction((manager) => manager.query(own)));
      expect(guards).to.have.length(1);
    });
  });
}

it("keeps other code out of such a manager's transaction, also if that is the first call of its process", async () => {
  const args = ['-r', require.resolve('../../support/register.cjs'), require.resolve('./first-call')];
  const { stdout } = await promisify(execFile)(process.execPath, [...args, await databaseUrl('postgres')]);
  expect(JSON.parse(stdout)).to.deep.equal({ inside: true, beside: false });
});
