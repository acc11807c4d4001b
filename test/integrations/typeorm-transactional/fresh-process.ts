// What set-up.test.ts and original-active.test.ts run through inProcess.
import Module from 'node:module';
import Redis from 'ioredis';
import { configure, withLock, withLockedTransaction } from 'locked-transactional';
import { redisLocks } from 'locked-transactional/redis';
import { typeormDatabase } from 'locked-transactional/typeorm';
import { COMPAT, createDatabase, describeError, hooksDone, ORIGINAL, type Api, type Setup } from './application';

function thrownBy(work: () => unknown) {
  try {
    work();
    return 'nothing';
  } catch (error) {
    return describeError(error);
  }
}

export function beforeSetUp(packageName: string) {
  const api: Api = require(packageName);
  const calls = () => [() => api.runInTransaction(async () => {}), () => api.runOnTransactionCommit(() => {})];
  const first = calls().map(thrownBy);
  api.initializeTransactionalContext();
  const { Propagation, IsolationLevel, StorageDriver } = api;
  return {
    errors: [...first, ...calls().map(thrownBy)],
    enums: { Propagation, IsolationLevel, StorageDriver },
    names: Object.keys(api).sort(),
  };
}

export async function withStorage(setup: Setup, clsInstalled: boolean) {
  const loader = Module as unknown as { _resolveFilename(request: string, ...rest: unknown[]): string };
  const resolve = loader._resolveFilename;
  loader._resolveFilename = (request, ...rest) =>
    resolve.call(Module, request === 'cls-hooked' && !clsInstalled ? './not-installed' : request, ...rest);
  const warnings: string[] = [];
  process.on('warning', ({ message }) => warnings.push(message));
  const api: Api = require(COMPAT);
  const database = createDatabase(setup);
  api.initializeTransactionalContext({ storageDriver: setup.storageDriver && api.StorageDriver[setup.storageDriver] });
  api.addTransactionalDataSource(database.dataSource);
  await database.open();
  const namespaces = (process as { namespaces?: Record<string, { get(key: string): unknown }> }).namespaces;
  let inNamespace: unknown;
  const nested = (work: () => Promise<unknown>) => api.runInTransaction(work, { propagation: api.Propagation.NESTED });
  await nested(async () => {
    api.getTransactionalContext().set('user', 'set');
    inNamespace = namespaces?.['@transactional/namespace'].get('user');
    // It moves the engine to another storage in the middle of a call.
    configure({ database: typeormDatabase(database.dataSource) });
    await nested(() => database.write('kept'));
    await database.write('undone');
    throw new Error('failed');
  }).catch(hooksDone);
  const rows = await database.takeRows();
  await database.close();
  return { rows, warnings, inNamespace };
}

export async function withSharedLocks(setup: Setup, redisUrl: string, key: string, contextFirst: boolean) {
  const api: Api = require(COMPAT);
  const redis = new Redis(redisUrl);
  const database = createDatabase(setup);
  const steps = [
    () => api.initializeTransactionalContext({ locks: redisLocks(redis) }),
    () => api.addTransactionalDataSource({ dataSource: database.dataSource, name: 'orders' }),
  ];
  for (const step of contextFirst ? steps : steps.reverse()) step();
  await database.open();
  const leases = await withLockedTransaction({ key, database: 'orders' }, () => redis.exists(`mutex:${key}`));
  redis.disconnect();
  await database.close();
  return leases;
}

export async function besideOriginal(setup: Setup, originalFirst: boolean) {
  const original: Api = require(ORIGINAL);
  original.initializeTransactionalContext();
  const database = createDatabase(setup);
  const { dataSource, write } = database;
  await database.open();
  const lockedCalls = () =>
    Promise.all([withLock, withLockedTransaction].map((call) => call('key', () => 'ran').catch(describeError)));
  const add = () => original.addTransactionalDataSource({ dataSource, patch: setup.patch });
  if (originalFirst) add();
  configure({ database: typeormDatabase(dataSource) });
  const earlier = originalFirst ? undefined : await lockedCalls();
  if (!originalFirst) add();
  const outcomes = [...(await lockedCalls()), ...(await original.runInTransaction(lockedCalls))];
  const failing = original.runInTransaction(async () => {
    await write('undone');
    await original.runInTransaction(() => write('kept'), { propagation: original.Propagation.REQUIRES_NEW });
    throw new Error('failed');
  });
  const error = await failing.catch(describeError);
  const rows = await database.takeRows();
  await database.close();
  return { earlier, outcomes, error, rows };
}
