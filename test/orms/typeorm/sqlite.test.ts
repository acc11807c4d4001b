import { expect } from 'chai';
import { withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import { DataSource } from 'typeorm';
import { usePeer } from '../../support/peer';
import { uniqueKey, useStack } from '../../support/stack';
import { Barrier, failureOf, newDataSource, openApp, refuse, useApp } from './app';
import { Author, entities } from './entities';

describe('better-sqlite3 in two processes', () => {
  const stack = useStack<{ dataSource: DataSource }>({ orm: 'typeorm', dialect: 'sqlite' });
  const peer = usePeer(stack);
  let key: string;
  beforeEach(() => stack.rows.insert((key = uniqueKey()), 1));

  /** The other process writes 2, and commits when the result is called. */
  async function peerWrites(): Promise<() => Promise<void>> {
    const done = peer.run(
      ({ withLockedTransaction, rows, pause }, key) =>
        withLockedTransaction(key, () => rows.update(key, 2).then(() => pause('held'))),
      key,
    );
    await peer.reached('held');
    return () => (peer.resume('held'), done);
  }
  const lockedRead = (options = {}) => withLockedTransaction({ key, ...options }, () => stack.rows.read(key));

  it("keeps a lock's write out of a bystander's save(), which then rolls back", async () => {
    const barrier = new Barrier();
    stack.dataSource.subscribers.push({ afterInsert: () => barrier.pass().then(refuse) });
    const save = failureOf(stack.dataSource.manager.save('Counter', { id: uniqueKey(), value: 1 }));
    await barrier.reached;
    const call = withLock(key, () => stack.rows.update(key, 2));
    setImmediate(() => barrier.open());
    await Promise.all([save, call]).finally(() => stack.dataSource.subscribers.pop());
    expect(await stack.rows.read(key)).to.equal(2);
  });

  it('waits with the event loop running', async () => {
    const commit = await peerWrites();
    // Only a timer of this process ends the wait.
    const timer = new Promise((resolve) => setTimeout(resolve, 100)).then(commit);
    expect(await lockedRead({ waitMs: 4000 })).to.equal(2);
    await timer;
  });

  it('gives up at waitMs, and leaves busy_timeout as it was', async () => {
    const commit = await peerWrites();
    const startedAt = performance.now();
    const error = await failureOf(lockedRead({ waitMs: 100 }));
    const waitedMs = performance.now() - startedAt;
    await commit();
    expect(error).to.include({ name: 'LockTimeoutError', key });
    expect(waitedMs).to.be.within(95, 1000);
    expect(await stack.query('PRAGMA busy_timeout')).to.deep.equal([{ timeout: 5000 }]);
  });

  const deferred: Record<string, <T>(work: (options: object) => Promise<T>) => Promise<T>> = {
    'read-only': (work) => withTransaction({ readOnly: true }, () => work({})),
    async 'hand-started'(work) {
      const transaction = stack.dataSource.createQueryRunner();
      await transaction.startTransaction();
      return withTransaction({ transaction }, () => work({ transaction })).finally(() =>
        transaction.rollbackTransaction(),
      );
    },
  };
  for (const [kind, within] of Object.entries(deferred)) {
    it(`takes the write lock for a late key in a ${kind} transaction`, async () => {
      const commit = await peerWrites();
      await within(async (options) => {
        expect(await failureOf(lockedRead({ ...options, waitMs: 20 }))).to.include({ name: 'LockTimeoutError' });
        await commit();
        expect(await lockedRead(options)).to.equal(2);
        const tryThere = peer.run(
          ({ withLockedTransaction }, key) => withLockedTransaction({ key, waitMs: 0 }, () => {}),
          key,
        );
        expect(await failureOf(tryThere)).to.include({ name: 'LockTimeoutError' });
      });
    });

    it(`refuses a late key in a ${kind} transaction whose snapshot is old`, () =>
      within(async (options) => {
        await stack.rows.read(key);
        await (
          await peerWrites()
        )();
        expect(await failureOf(lockedRead(options))).to.include({ name: 'StaleSnapshotError', key });
      }));
  }

  it('stays read-only after a late key, and no longer', async () => {
    const write = () => withLockedTransaction(key, () => stack.rows.update(key, 3));
    expect((await failureOf(withTransaction({ readOnly: true }, write))).message).to.include('readonly');
    await write();
  });
});

describe('better-sqlite3 without WAL', () => {
  const app = useApp('sqlite', { enableWAL: false });

  it("waits at COMMIT for another connection's reader, with the event loop running", async () => {
    const other = await new DataSource({ ...app.dataSource.options, synchronize: false }).initialize();
    await other.query('BEGIN');
    await other.manager.count(Author);
    await withLockedTransaction('key', async () => {
      await app.add('a');
      setTimeout(() => void other.destroy(), 50);
    });
    expect(await app.names()).to.deep.equal(['a']);
  });
});

for (const dialect of ['sqlite', 'sqljs'] as const) {
  describe(`SQLite's one connection, on ${dialect}`, () => {
    const app = useApp(dialect);

    it('stores nothing after an error on which SQLite rolls back by itself', async () => {
      const insert = `INSERT OR ROLLBACK INTO ${app.authors.metadata.tableName} (name) VALUES (NULL)`;
      const call = withLockedTransaction('key', async () => {
        await app.add('before');
        await failureOf(app.dataSource.query(insert));
        await app.add('after').catch(() => {});
      });
      expect([(await failureOf(call)).name, await app.names()]).to.deep.equal(['UnexpectedRollbackError', []]);
    });

    it('goes on after an error that undoes one statement', async () => {
      await withLockedTransaction('key', () => failureOf(app.add(null as never)).then(() => app.add('a')));
      expect(await app.names()).to.deep.equal(['a']);
    });

    it("keeps bystanders' reads and writes out of an open transaction", async () => {
      const barrier = new Barrier();
      const call = failureOf(withLockedTransaction('key', () => app.add('undone').then(barrier.pass).then(refuse)));
      await barrier.reached;
      const bystanders = Promise.all([app.authors.countBy({ name: 'undone' }), app.authors.save({ name: 'kept' })]);
      await new Promise(setImmediate);
      barrier.open();
      await call;
      expect([(await bystanders)[0], await app.names()]).to.deep.equal([0, ['kept']]);
    });

    it('refuses a statement outside the transaction that the transaction would wait for', async () => {
      const outside = () => withTransaction({ propagation: 'NOT_SUPPORTED' }, app.names);
      expect(await failureOf(withTransaction(outside))).to.include({ name: 'PropagationError' });
    });
  });
}

describe("sql.js's autoSave", () => {
  it('saves what is committed, in and outside transactions, and never under an open one', async () => {
    let saved: Uint8Array | undefined;
    const dataSource = await newDataSource('sqljs', {
      autoSave: true,
      autoSaveCallback: (bytes: Uint8Array) => (saved = bytes),
    });
    const app = await openApp(dataSource);
    const savedNames = async () => {
      const { entityPrefix } = dataSource.options;
      const copy = await new DataSource({
        type: 'sqljs',
        database: saved!.slice(),
        entities,
        entityPrefix,
      }).initialize();
      return (await copy.manager.find(Author).finally(() => copy.destroy())).map(({ name }) => name).join('');
    };
    expect((await app.authors.insert({ name: 'a' })).identifiers).to.deep.equal([{ id: 1 }]);
    expect(await savedNames()).to.equal('a');
    await Promise.all([app.add('b'), withLockedTransaction('key', () => app.add('c').then(() => app.add('d')))]);
    await failureOf(withLockedTransaction('key', () => app.add('x').then(refuse)));
    expect([...(await savedNames())].sort().join('')).to.equal('abcd');
    const transaction = dataSource.createQueryRunner();
    await transaction.startTransaction();
    await withLockedTransaction({ key: 'key', transaction }, () => app.add('e'));
    await transaction.commitTransaction();
    expect(await savedNames()).to.match(/^....e$/);
    await app.close();
  });
});
