import { randomUUID } from 'node:crypto';
import { expect } from 'chai';
import { afterCommit, configure, withLockedTransaction, withTransaction } from 'locked-transactional';
import { typeormDatabase } from 'locked-transactional/typeorm';
import type { MigrationInterface, QueryRunner } from 'typeorm';
import { answerTo } from '../../support/faults/scene';
import { databaseUrl } from '../../support/stack';
import { DIALECTS, failureOf, isLocked, newDataSource, openApp, refuse, useApp, type App } from './app';
import { Author } from './entities';

for (const dialect of DIALECTS) {
  describe(`the life of a DataSource on ${dialect}`, () => {
    it('is configured before initialize(), and again usable after destroy()', async () => {
      const dataSource = await newDataSource(dialect);
      const authors = dataSource.getRepository(Author);
      const handle = configure({ database: typeormDatabase(dataSource) });
      for (const name of ['first', 'second']) {
        expect((await failureOf(withTransaction(async () => {}))).message).to.include('initialize()');
        await dataSource.initialize();
        await failureOf(withLockedTransaction('key', () => authors.insert({ name }).then(refuse)));
        await withLockedTransaction('key', () => authors.insert({ name }));
        expect(await authors.countBy({ name })).to.equal(1);
        await dataSource.destroy();
      }
      await handle.close();
    });

    it('runs migrations, whose transaction a call can join', async () => {
      const seen: unknown[] = [];
      class Seed1700000000000 implements MigrationInterface {
        async up(runner: QueryRunner) {
          await runner.manager.insert(Author, { name: 'plain' });
          await withLockedTransaction({ key: 'seed', transaction: runner }, async () => {
            await dataSource.getRepository(Author).insert({ name: 'locked' });
            afterCommit(() => seen.push('committed'));
          });
          seen.push(await isLocked('seed'));
        }
        async down(runner: QueryRunner) {
          await runner.manager.delete(Author, { name: 'plain' });
        }
      }
      const migrationsTableName = `migrations_${randomUUID().slice(0, 8)}`;
      const dataSource = await newDataSource(dialect, { migrations: [Seed1700000000000], migrationsTableName });
      const app = await openApp(dataSource);
      try {
        await dataSource.runMigrations();
        expect([await app.names(), seen, await isLocked('seed')]).to.deep.equal([
          ['locked', 'plain'],
          [true, 'committed'],
          false,
        ]);
        await dataSource.undoLastMigration();
        expect(await app.names()).to.deep.equal(['locked']);
      } finally {
        await app.close();
      }
    });
  });
}

describe("isolationLevel in the DataSource's options, on postgres", () => {
  const app = useApp('postgres', { isolationLevel: 'REPEATABLE READ' });
  const level = async () => (await app.dataSource.query('SHOW transaction_isolation'))[0].transaction_isolation;

  it('is the level of a call that names none', async () => {
    expect(await withLockedTransaction('key', level)).to.equal('repeatable read');
    expect(await app.dataSource.transaction(level)).to.equal('repeatable read');
    expect(await withTransaction({ isolation: 'READ COMMITTED' }, level)).to.equal('read committed');
  });

  it('makes a key after a read stale', async () => {
    const call = withTransaction(() => app.names().then(() => withLockedTransaction('key', level)));
    expect(await failureOf(call)).to.include({ name: 'StaleSnapshotError' });
  });
});

describe('read replicas on postgres', () => {
  // A second database stands for a replica that lags for ever.
  const replica = `replica_${randomUUID().slice(0, 8)}`;
  let app: App;
  const where = async () =>
    (await app.dataSource.createQueryBuilder().select('current_database()', 'name').fromDummy().getRawOne()).name;

  before(async function () {
    this.timeout(600_000);
    const url = await databaseUrl('postgres');
    const replication = { master: { url }, slaves: [{ url: Object.assign(new URL(url), { pathname: replica }).href }] };
    const plain = await (await newDataSource('postgres', { synchronize: false })).initialize();
    await plain.query(`CREATE DATABASE ${replica}`).finally(() => plain.destroy());
    app = await openApp(await newDataSource('postgres', { url: undefined, replication }));
  });
  after(async () => {
    await app?.close();
    const plain = await (await newDataSource('postgres', { synchronize: false })).initialize();
    await plain.query(`DROP DATABASE ${replica}`).finally(() => plain.destroy());
  });

  it('reads the primary in a transaction, even a read-only one, and the replica outside', async () => {
    expect(await where()).to.equal(replica);
    expect(await withLockedTransaction('key', where)).to.not.equal(replica);
    expect(await withTransaction({ readOnly: true }, where)).to.not.equal(replica);
    expect(await withLockedTransaction('key', () => app.add('a').then(app.names))).to.deep.equal(['a']);
    expect(await where()).to.equal(replica);
  });

  it("refuses a locked read on a runner that was made for the replica, but not on the primary's", async () => {
    const runners = (['slave', 'master'] as const).map((mode) => app.dataSource.createQueryRunner(mode));
    const answers = [];
    for (const runner of runners) {
      answers.push(await answerTo(withLockedTransaction('key', () => runner.query('SELECT 1'))));
      await runner.release();
    }
    expect(answers).to.deep.equal(['StaleSnapshotError', 'done']);
  });

  it('lets calls join a transaction on the replica, but takes no key there', async () => {
    const transaction = app.dataSource.createQueryRunner('slave');
    await transaction.startTransaction();
    const answers = [
      await answerTo(withLockedTransaction({ key: 'key', transaction }, where)),
      await answerTo(withLockedTransaction({ key: 'key', transaction, allowStaleSnapshot: true }, where)),
      await withTransaction({ transaction }, where),
      await answerTo(withLockedTransaction('key', () => transaction.query('SELECT 1'))),
    ];
    await transaction.release();
    expect(answers).to.deep.equal(['StaleSnapshotError', 'PropagationError', replica, 'StaleSnapshotError']);
  });
});
