import { createDatabase, describeError, hooksDone, type Api, type Setup } from './application';
import { scenarios } from './scenarios';

export interface Observation {
  rows: string[];
  log: string[];
}

/** Runs the named scenarios on one package, in this process. */
export async function observe(packageName: string, setup: Setup, otherUrl: string, names: string[]) {
  const api: Api = require(packageName);
  const { storageDriver, patch } = setup;
  api.initializeTransactionalContext({
    maxHookHandlers: 3,
    ...(storageDriver && { storageDriver: api.StorageDriver[storageDriver] }),
  });
  const [database, other] = [createDatabase(setup), createDatabase({ ...setup, url: otherUrl })];
  // One is added before initialize(), and one after.
  api.addTransactionalDataSource({ dataSource: database.dataSource, patch });
  await Promise.all([database.open(), other.open()]);
  api.addTransactionalDataSource({ dataSource: other.dataSource, name: 'other', patch });

  const observations: Record<string, Observation> = {};
  for (const name of names) {
    const lines: string[] = [];
    const log = (line: string) => void lines.push(line);
    const attempt = async (label: string, work: () => Promise<unknown>) => {
      try {
        log(`${label} returned ${JSON.stringify(await work())}`);
      } catch (error) {
        log(`${label} threw ${describeError(error)}`);
      }
      await hooksDone();
    };
    const watch = (label: string) => {
      api.runOnTransactionComplete((error) => log(`${label} complete hook: ${error?.name}`));
      api.runOnTransactionCommit(() => log(`${label} commit hook`));
      api.runOnTransactionRollback((error) => log(`${label} rollback hook: ${describeError(error)}`));
    };
    await attempt('call', () => scenarios[name]({ ...database, api, other, log, attempt, watch }));
    observations[name] = { rows: [...(await database.takeRows()), ...(await other.takeRows())], log: lines };
  }
  await Promise.all([database.close(), other.close()]);
  return observations;
}
