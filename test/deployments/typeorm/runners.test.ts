import { expect } from 'chai';
import { configure, withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import { typeormDatabase } from 'locked-transactional/typeorm';
import { DataSource, type EntityManager, type QueryRunner } from 'typeorm';
import { Counter } from '../../support/backends/typeorm';
import { Barrier, failureOf, increment, newCounter } from '../../support/race';
import { uniqueKey, useStack } from '../../support/stack';

type WithSource = { dataSource: DataSource };

for (const dialect of ['postgres', 'mariadb'] as const) {
  describe(`a transaction that a subscriber begins after COMMIT and does not await, on ${dialect}`, () => {
    const stack = useStack<WithSource>({ orm: 'typeorm', dialect, poolSize: 1 });
    afterEach(() => (stack.dataSource.subscribers.length = 0));

    async function commitWith(begin: (manager: EntityManager) => Promise<unknown>, pause?: () => Promise<unknown>) {
      const key = await newCounter(stack);
      let begun: Promise<unknown> | undefined;
      const afterTransactionCommit = ({ manager }) => (begun ? undefined : ((begun = begin(manager)), pause?.()));
      stack.dataSource.subscribers.push({ afterTransactionCommit });
      await withLockedTransaction(key, () => increment(stack, key));
      await begun;
      // A transaction left on the pool's one connection would take this with it.
      await withLock(key, () => increment(stack, key));
      await stack.query('ROLLBACK');
      expect(await stack.rows.read(key)).to.equal(2);
    }

    it('commits before the connection returns', async () => {
      const [id, begun] = [uniqueKey(), new Barrier()];
      const save = (manager: EntityManager) => {
        stack.dataSource.subscribers.push({ afterTransactionStart: () => begun.open() });
        return manager.save(Counter, { id, value: 1 });
      };
      await commitWith(save, begun.pass);
      expect(await stack.rows.read(id)).to.equal(1);
    });

    it('is rolled back, and told so, if it does not end', async () => {
      let runner!: QueryRunner;
      await commitWith((manager) => (runner = manager.queryRunner!).startTransaction());
      expect(await failureOf(runner.commitTransaction())).to.include({ name: 'PropagationError' });
    });
  });

  describe(`a runner whose driver connection has been used, on ${dialect}`, () => {
    const stack = useStack<WithSource>({ orm: 'typeorm', dialect });

    it('counts as having read', async () => {
      const transaction = stack.dataSource.createQueryRunner();
      const client = await transaction.connect();
      await transaction.startTransaction('REPEATABLE READ');
      await (client.promise?.() ?? client).query('SELECT count(*) FROM counter');
      const join = withLockedTransaction({ key: uniqueKey(), transaction }, () => {});
      const error = await failureOf(join).finally(() => transaction.release());
      expect(error.name).to.equal('StaleSnapshotError');
    });

    if (dialect === 'postgres') return;

    it('is in a transaction while autocommit is off', async () => {
      const [key, runner] = [await newCounter(stack), stack.dataSource.createQueryRunner()];
      const write = () => runner.manager.update(Counter, { id: key }, { value: 1 });
      await runner.query('SET autocommit = 0');
      const error = await failureOf(withLock(key, write)).finally(() => runner.query('ROLLBACK'));
      await withLock(key, () => write().then(() => runner.query('COMMIT')));
      await runner.query('SET autocommit = 1');
      await withLock(key, write).finally(() => runner.release());
      expect(error.name).to.equal('PropagationError');
    });

    it('counts as having read if it began WITH CONSISTENT SNAPSHOT', async () => {
      const runner = stack.dataSource.createQueryRunner();
      await runner.query('START TRANSACTION WITH CONSISTENT SNAPSHOT');
      const read = withLockedTransaction(uniqueKey(), () => runner.manager.count(Counter));
      const error = await failureOf(read).finally(() => runner.query('ROLLBACK').then(() => runner.release()));
      expect(error.name).to.equal('StaleSnapshotError');
    });
  });
}

describe('on a pool of two', () => {
  const stack = useStack<WithSource>({ orm: 'typeorm', dialect: 'postgres', poolSize: 2, defaults: { waitMs: 300 } });

  it("a transaction that the subscribers of two plain save() calls await gets the pool's error", async () => {
    const full = new Barrier();
    let inside = 0;
    const afterInsert = () => (++inside === 2 && full.open(), full.pass().then(() => withTransaction(() => {})));
    stack.dataSource.subscribers.push({ afterInsert });
    const save = () => stack.dataSource.manager.save(Counter, { id: uniqueKey(), value: 0 });
    const error = await Promise.any([failureOf(save()), failureOf(save())]);
    expect(error).to.include({ name: 'LockTimeoutError', status: 503 });
    expect(error.message).to.include('subscriber');
  });

  it("a query's subscriber that needs a guard or a savepoint gets DeadlockError", async () => {
    for (const work of [() => withLockedTransaction(uniqueKey(), () => {}), () => stack.transaction(async () => {})]) {
      stack.dataSource.subscribers.splice(0, Infinity, { afterQuery: () => work() });
      const error = await failureOf(withTransaction(() => stack.query('SELECT 1')));
      expect(error.message).to.include('subscriber of the query');
    }
    stack.dataSource.subscribers.length = 0;
  });

  it("a query builder that is older than the transaction gets DeadlockError at that one's row", async () => {
    const id = await newCounter(stack);
    const early = stack.dataSource.createQueryBuilder().update(Counter).set({ value: 2 }).where({ id });
    const error = await failureOf(withTransaction(() => stack.rows.update(id, 1).then(() => early.execute())));
    expect(error.name).to.equal('DeadlockError');
  });

  it('an older query builder, and a new runner for a replica, read from the primary under a lock', async () => {
    const url = stack.options.url!;
    const replica = Object.assign(new URL(url), { search: 'application_name=replica' }).href;
    const replication = { master: { url }, slaves: [{ url: replica }] };
    const dataSource = await new DataSource({ type: 'postgres', replication }).initialize();
    const handle = configure({ name: 'replicated', database: typeormDatabase(dataSource) });
    const base = dataSource.createQueryBuilder().select("current_setting('application_name')", 'name').fromDummy();
    const isReplica = async () => (await base.clone().getRawOne()).name === 'replica';
    const runnerIsReplica = async () => {
      const runner = dataSource.createQueryRunner('slave');
      const [{ name }] = await runner.query(base.getSql()).finally(() => runner.release());
      return name === 'replica';
    };
    const options = { key: uniqueKey(), database: 'replicated' };
    const answers = [
      await isReplica(),
      await withLock(options, isReplica),
      await withLockedTransaction(options, isReplica),
      await runnerIsReplica(),
      await withLock(options, runnerIsReplica),
    ];
    await handle.close().then(() => dataSource.destroy());
    expect(answers).to.deep.equal([true, false, false, true, false]);
  });

  it('a runner for a replica works while transactions fill the pool of the primary', async () => {
    const url = stack.options.url!;
    const replication = { master: { url }, slaves: [{ url }] };
    const dataSource = await new DataSource({ type: 'postgres', poolSize: 1, replication }).initialize();
    const handle = configure({ name: 'replicated', database: typeormDatabase(dataSource), defaults: { waitMs: 300 } });
    const read = async (connectFirst: boolean) => {
      const runner = dataSource.createQueryRunner('slave');
      if (connectFirst) await runner.connect();
      return runner.query('SELECT 1 AS one').finally(() => runner.release());
    };
    const answers = await withTransaction({ database: 'replicated' }, async () => [
      await read(true),
      await read(false),
    ]).finally(() => handle.close().then(() => dataSource.destroy()));
    expect(answers).to.deep.equal([[{ one: 1 }], [{ one: 1 }]]);
  });
});
