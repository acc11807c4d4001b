import { EventEmitter, once } from 'node:events';
import { expect } from 'chai';
import Redis from 'ioredis';
import { configure, Locked, LockedTransactional, withLock, withLockedTransaction } from 'locked-transactional';
import { redisLocks } from 'locked-transactional/redis';
import { typeormDatabase } from 'locked-transactional/typeorm';
import {
  addTransactionalDataSource,
  deleteDataSourceByName,
  initializeTransactionalContext,
  IsolationLevel,
  Propagation,
  runInTransaction,
  runOnTransactionCommit,
  Transactional,
} from 'locked-transactional/typeorm-transactional';
import { urlOf } from '../../support/shared-servers';
import { startPeer, type Peer } from '../../support/peer';
import { uniqueKey } from '../../support/stack';
import { createDatabase, failureOf, hooksDone, type TestDatabase } from './application';

describe('typeorm-transactional with the root entry', () => {
  let database: TestDatabase;
  let redis: Redis;
  let peer: Peer;
  let key: string;
  const fail = () => Promise.reject(new Error('failed'));
  const isFreeElsewhere = () =>
    peer.run((root, key) => root.withLockedTransaction({ key, waitMs: 0, onBusy: () => false }, () => true), key);
  const isLeased = async () => (await redis.exists(`mutex:${key}`)) === 1;
  const reconfigure = (more: object) => configure({ database: typeormDatabase(database.dataSource), ...more });

  before(async () => {
    const url = await urlOf('postgres');
    database = createDatabase({ dialect: 'postgres', url, poolSize: 2 });
    await database.open();
    redis = new Redis(await urlOf('redis'));
    peer = await startPeer({ orm: 'typeorm', dialect: 'postgres', url });
    initializeTransactionalContext();
  });
  beforeEach(() => {
    key = uniqueKey();
    addTransactionalDataSource(database.dataSource);
  });
  afterEach(async () => {
    deleteDataSourceByName('default');
    await reconfigure({}).close();
    await database.takeRows();
  });
  after(async () => {
    redis.disconnect();
    await Promise.all([peer.close(), database.close()]);
  });

  class Notes {
    @LockedTransactional('{0}')
    async add(_key: string, then?: () => unknown) {
      await database.write('locked');
      await then?.();
    }
  }

  it('keeps a lock until the outer transaction ends, with no further set-up', async () => {
    await runInTransaction(async () => {
      await new Notes().add(key);
      expect(await isFreeElsewhere()).to.equal(false);
    });
    expect(await isFreeElsewhere()).to.equal(true);
    expect(await database.takeRows()).to.deep.equal(['locked']);
  });

  it('is doomed by a locked call that throws', async () => {
    const error = await failureOf(runInTransaction(() => new Notes().add(key, fail).catch(() => {})));
    expect(error.name).to.equal('UnexpectedRollbackError');
    expect(await database.takeRows()).to.deep.equal([]);
  });

  it('does not doom a locked call by throwing inside it', async () => {
    await new Notes().add(key, () => runInTransaction(fail).catch(() => {}));
    expect(await database.takeRows()).to.deep.equal(['locked']);
  });

  it('leaves dataSource.transaction() a savepoint inside a locked call', async () => {
    const inner = () => database.dataSource.transaction(() => database.write('inner')).then(fail);
    await failureOf(runInTransaction(() => new Notes().add(key, inner)));
    expect(await database.takeRows()).to.deep.equal([]);
  });

  it('waits for a busy pool beyond waitMs where no lock is held', async () => {
    reconfigure({ defaults: { waitMs: 1 } });
    const runner = database.dataSource.createQueryRunner();
    await runner.connect();
    await runInTransaction(async () => {
      const waiting = [
        runInTransaction(() => database.write('new'), { propagation: Propagation.REQUIRES_NEW }),
        database.dataSource.transaction(() => database.write('native')),
      ];
      // A locked call that came later has run out of time, so these two would have as well.
      const locked = withLockedTransaction({ key, propagation: 'REQUIRES_NEW' }, () => {});
      expect((await failureOf(locked)).name).to.equal('LockTimeoutError');
      await Promise.all([...waiting, runner.release()]);
    });
    expect(await database.takeRows()).to.deep.equal(['native', 'new']);
  });

  it('joins everything to a locked call under patch: false', async () => {
    deleteDataSourceByName('default');
    addTransactionalDataSource({ dataSource: database.dataSource, patch: false });
    const { dataSource, table, Note } = database;
    await failureOf(
      new Notes().add(key, async () => {
        await dataSource.query(`INSERT INTO ${table} VALUES ('query')`);
        await dataSource.manager.insert(Note, { id: 'manager' });
        await fail();
      }),
    );
    expect(await database.takeRows()).to.deep.equal([]);
  });

  describe('@Locked on the same method', () => {
    const options = { isolationLevel: IsolationLevel.SERIALIZABLE };
    class Stacked {
      @Locked('{0}')
      @Transactional(options)
      async lockAbove(_key: string, work: () => unknown) {
        return work();
      }

      @Transactional(options)
      @Locked('{0}')
      async lockBelow(_key: string, work: () => unknown) {
        return work();
      }
    }

    for (const method of ['lockAbove', 'lockBelow'] as const) {
      it(`${method}: waits without a connection, and holds the guard`, async () => {
        const steps = new EventEmitter();
        const holding = once(steps, 'holding');
        const holder = new Stacked()[method](key, () => (steps.emit('holding'), once(steps, 'go')));
        await holding;
        const waiters = [1, 2, 3].map((id) => new Stacked()[method](key, () => database.write(`waiter ${id}`)));
        expect(await isFreeElsewhere()).to.equal(false);
        // By now a waiter that wanted a connection has the last of the two.
        expect(await database.notes.count()).to.equal(0);
        steps.emit('go');
        await Promise.all([holder, ...waiters]);
        expect(await database.takeRows()).to.have.length(3);
      });

      it(`${method}: keeps typeorm-transactional's rules`, async () => {
        let committed = false;
        await runInTransaction(async () => {
          const work = () => (runOnTransactionCommit(() => (committed = true)), database.write('kept').then(fail));
          expect((await failureOf(new Stacked()[method](key, work))).message).to.equal('failed');
          expect(await isFreeElsewhere()).to.equal(false);
        });
        await hooksDone();
        expect([committed, await database.takeRows()]).to.deep.equal([true, ['kept']]);
      });
    }
  });

  describe('Redis in one line', () => {
    const ways: Record<string, () => unknown> = {
      'on addTransactionalDataSource': () => {
        deleteDataSourceByName('default');
        addTransactionalDataSource({ dataSource: database.dataSource, locks: redisLocks(redis) });
      },
      'by a later configure': () => reconfigure({ locks: redisLocks(redis) }),
      'by an earlier configure': () => {
        deleteDataSourceByName('default');
        reconfigure({ locks: redisLocks(redis) });
        addTransactionalDataSource(database.dataSource);
      },
    };
    for (const [way, setUp] of Object.entries(ways)) {
      it(way, async () => {
        setUp();
        let committed = false;
        await runInTransaction(async () => {
          runOnTransactionCommit(() => (committed = true));
          await withLock(key, () => database.write('row'));
          expect(await isLeased()).to.equal(true);
        });
        await hooksDone();
        expect([await isLeased(), committed, await database.takeRows()]).to.deep.equal([false, true, ['row']]);
      });
    }
  });

  it('refuses to run on another database that configure() has given the name to', async () => {
    const other = createDatabase({ dialect: 'postgres', url: await urlOf('postgres') });
    configure({ database: typeormDatabase(other.dataSource) });
    expect((await failureOf(runInTransaction(async () => {}))).message).to.contain('another database');
  });

  it('lets a call finish whose data source is deleted, and refuses new ones', async () => {
    await runInTransaction(async () => {
      deleteDataSourceByName('default');
      await database.write('row');
    });
    expect(await database.takeRows()).to.deep.equal(['row']);
    expect((await failureOf(new Notes().add(key))).name).to.equal('LockUnavailableError');
  });
});
