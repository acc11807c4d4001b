import { hooksDone, type Api, type TestDatabase } from './application';

interface World extends TestDatabase {
  api: Api;
  other: TestDatabase;
  log(line: string): void;
  /** Logs how the work ends, and lets its hooks run. */
  attempt(label: string, work: () => Promise<unknown>): Promise<void>;
  watch(label: string): void;
}

export type Scenario = (world: World) => Promise<unknown>;

const PROPAGATIONS = ['REQUIRED', 'REQUIRES_NEW', 'NESTED', 'SUPPORTS', 'NOT_SUPPORTED', 'MANDATORY', 'NEVER'] as const;

const fail = (message = 'failed') => Promise.reject(new Error(message));

function propagationScenario(propagation: (typeof PROPAGATIONS)[number], outer: string, inner: string): Scenario {
  return ({ api, write, watch, attempt }) => {
    class Service {
      @api.Transactional({ propagation: api.Propagation[propagation] })
      async inner() {
        await write('inner');
        watch('inner');
        return inner === 'throws' ? fail('inner failed') : 'inner result';
      }

      @api.Transactional({ propagation: api.Propagation.NOT_SUPPORTED })
      suspended() {
        return attempt('inner', () => this.inner());
      }

      @api.Transactional()
      async outer() {
        await write('before');
        watch('outer');
        if (outer === 'lets errors through') await this.inner().finally(hooksDone);
        else if (outer === 'suspends and fails') await this.suspended();
        else await attempt('inner', () => this.inner());
        await write('after');
        return outer.endsWith('fails') ? fail('outer failed') : 'outer result';
      }
    }
    return outer === 'none' ? new Service().inner() : new Service().outer();
  };
}

/** Does the work in a transaction that then fails. */
const rolledBack =
  (work: Scenario): Scenario =>
  (world) =>
    world.api.runInTransaction(() => work(world).then(() => fail()));

export const scenarios: Record<string, Scenario> = {
  repository: rolledBack(({ dataSource, Note }) => dataSource.getRepository(Note).save({ id: 'row' })),
  'extended repository': rolledBack(({ notes }) => notes.extend({}).insert({ id: 'row' })),
  'repository query': rolledBack(({ notes, table }) => notes.query(`INSERT INTO ${table} VALUES ('row')`)),
  'repository builder': rolledBack(({ notes }) => notes.createQueryBuilder().insert().values({ id: 'row' }).execute()),
  'dataSource.query': rolledBack(({ dataSource, table }) => dataSource.query(`INSERT INTO ${table} VALUES ('row')`)),
  'dataSource.manager': rolledBack(({ dataSource, Note }) => dataSource.manager.save(Note, { id: 'row' })),
  'dataSource.createQueryBuilder': rolledBack(({ dataSource, Note }) =>
    dataSource.createQueryBuilder().insert().into(Note).values({ id: 'row' }).execute(),
  ),
  'dataSource.transaction': rolledBack(({ dataSource, Note }) =>
    dataSource.transaction((manager) => manager.insert(Note, { id: 'row' })),
  ),
  'dataSource.manager.transaction': rolledBack(({ dataSource, Note }) =>
    dataSource.manager.transaction((manager) => manager.insert(Note, { id: 'row' })),
  ),
  'repository.manager.transaction': rolledBack(({ notes, Note }) =>
    notes.manager.transaction('SERIALIZABLE', (manager) => manager.insert(Note, { id: 'row' })),
  ),
  'a second data source': rolledBack(({ api, other, write, watch }) =>
    api.runInTransaction(() => (watch('other'), other.write('other').then(() => write('row'))), {
      connectionName: 'other',
    }),
  ),
  'a failing transaction on a second data source': ({ api, other, write }) =>
    api.runInTransaction(() => Promise.all([other.write('other'), write('row')]).then(() => fail()), {
      connectionName: 'other',
    }),
  'isolation levels': ({ api, notes, dataSource }) => {
    const sql = dataSource.options.type === 'postgres' ? 'SHOW transaction_isolation' : 'SELECT 1';
    const joined = api.wrapInTransaction(() => notes.query(sql), { isolationLevel: api.IsolationLevel.READ_COMMITTED });
    return api.runInTransaction(joined, { isolationLevel: api.IsolationLevel.SERIALIZABLE });
  },
  'this and arguments': async ({ api }) => {
    const add = api.wrapInTransaction(function (this: { base: number }, more: number) {
      return this.base + more;
    });
    return add.call({ base: 1 }, 2);
  },
  'context values': ({ api }) => {
    const context = api.initializeTransactionalContext();
    return context.run(async () => {
      context.set('user', 'outer');
      const seen = await api.runInTransaction(async () => [context.get('user'), context.set('user', 'inner')][0]);
      return [context.active, seen, context.get('user')];
    });
  },
  'a hook writes outside the transaction': async ({ api, write }) => {
    let written: Promise<unknown> | undefined;
    const failing = api.runInTransaction(() => {
      api.runOnTransactionRollback(() => (written = api.runInTransaction(() => write('from the hook'))));
      return fail();
    });
    await failing.catch(hooksDone);
    await written;
  },
  'a hook outside any call': async ({ watch }) => watch('nothing'),
  'a hook that comes too late': async ({ api, watch }) => {
    let release = () => {};
    const released = new Promise<void>((resolve) => (release = resolve));
    const { late } = await api.runInTransaction(async () => ({ late: released.then(() => watch('late')) }));
    await hooksDone();
    release();
    await late;
  },
  'more hooks than maxHookHandlers': async ({ api, log }) => {
    const listener = ({ name }: Error) => log(name);
    process.on('warning', listener);
    for (const count of [3, 4]) {
      await api.runInTransaction(async () => {
        for (let hook = 0; hook < count; hook += 1) api.runOnTransactionCommit(() => log(`${hook + 1} of ${count}`));
      });
      await hooksDone();
    }
    process.off('warning', listener);
  },
  'names of data sources': async ({ api, other, attempt }) => {
    const input = { name: 'other', dataSource: other.dataSource };
    await attempt('adding twice', async () => api.addTransactionalDataSource(input) && 'added');
    const deleted = [api.deleteDataSourceByName('other'), api.deleteDataSourceByName('other')];
    await attempt('calling', async () => void api.runInTransaction(async () => {}, { connectionName: 'other' }));
    const added = api.addTransactionalDataSource(input);
    await api.runInTransaction(() => other.write('other'), { connectionName: 'other' });
    return [deleted, added === other.dataSource, api.getDataSourceByName('other') === added];
  },

  'a stored manager': rolledBack(({ storedManager, Note }) => storedManager.insert(Note, { id: 'row' })),
  'a write after the rollback': async ({ api, write, attempt }) => {
    let release = () => {};
    const released = new Promise<void>((resolve) => (release = resolve));
    let late: Promise<unknown> | undefined;
    await attempt('outer', () => api.runInTransaction(() => ((late = released.then(() => write('row'))), fail())));
    release();
    await late;
  },
  'a repository in a failing dataSource.transaction': ({ dataSource, write }) =>
    dataSource.transaction(() => write('row').then(() => fail())),
  'a repository in a failing inner dataSource.transaction': ({ api, dataSource, Note }) =>
    api.runInTransaction(() =>
      dataSource
        .transaction((manager) =>
          manager
            .getRepository(Note)
            .insert({ id: 'row' })
            .then(() => fail()),
        )
        .catch(() => {}),
    ),
  'an injected repository in an inner dataSource.transaction': ({ api, dataSource, Note, write }) =>
    api.runInTransaction(async () => {
      await write('row');
      await dataSource.transaction(() => dataSource.getRepository(Note).update({ id: 'row' }, { id: 'renamed' }));
    }),
  "a repository of one's own runner": rolledBack(async ({ dataSource, Note }) => {
    if (dataSource.options.type !== 'postgres') return;
    const runner = dataSource.createQueryRunner();
    await runner.manager.getRepository(Note).insert({ id: 'row' });
    await runner.release();
  }),
  'a swallowed SQL error': ({ api, write, watch }) =>
    api.runInTransaction(async () => {
      watch('outer');
      await write('row');
      await write('row').catch(() => {});
    }),
  'a hook in a savepoint that rolls back': ({ api, notes, watch }) =>
    api.runInTransaction(() => notes.manager.transaction(() => (watch('savepoint'), fail())).catch(() => {})),
  'a joined call that nobody awaits': async ({ api, write, notes, log }) => {
    const slow = api.wrapInTransaction(async () => {
      for (let statement = 0; statement < 20; statement += 1) await notes.count();
      await write('row');
      log('joined call done');
    });
    const { joined } = await api.runInTransaction(async () => ({ joined: slow() }));
    log('outer call done');
    await joined;
  },
  'instanceof TransactionalError': ({ api }) =>
    api
      .runInTransaction(async () => {}, { propagation: api.Propagation.MANDATORY })
      .catch((error) => error instanceof api.TransactionalError),
};

for (const propagation of PROPAGATIONS) {
  for (const outer of ['none', 'commits', 'fails', 'lets errors through', 'suspends and fails']) {
    for (const inner of ['returns', 'throws']) {
      scenarios[`${propagation}, outer ${outer}, inner ${inner}`] = propagationScenario(propagation, outer, inner);
    }
  }
}
