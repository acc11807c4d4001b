import type { EventEmitter } from 'node:events';
import type { DataSource } from 'typeorm';
import { keepsSnapshot, type Isolation, type TransactionControl } from '../../contracts/control';
import { PropagationError } from '../../errors';
import { errorChain } from '../../support/error-chain';
import { connected, type Driver, type Session } from './driver';
import { hasPass, withPass } from './passes';
import { asRunner, type Runner } from './runner';
import { classifyUnguarded } from './unguarded-errors';

/** The runners of node-postgres, as CockroachDB's is, can take a connection out of the pool. */
type PgRunner = Runner & {
  databaseConnection: EventEmitter;
  releaseConnection?(error: Error): unknown;
  releasePostgresConnection?(error: Error): unknown;
};

const TRANSACTION_EVENT = /^(?:Before|After)Transaction/;

/** Any other database, through the runner's own transaction methods. */
export function unguardedDriver(dataSource: DataSource): Driver {
  return {
    hasGuard: false,
    usesRunner: true,
    commitsDdl: ['oracle', 'aurora-mysql'].includes(dataSource.options.type),
    interleavesStreams: ['oracle', 'spanner'].includes(dataSource.options.type),
    async connect() {
      if (dataSource.options.type === 'mongodb') {
        throw new PropagationError("TypeORM's MongoDB driver has no transactions. Use Locked or withLock alone.");
      }
      return connected(asRunner(dataSource.createQueryRunner('master')));
    },
    isConflict: (error) => errorChain(error).some(({ code }) => code === '40001'),
    open: (runner, begun) => ({ control: runnerControl(runner, begun?.isolation), ...poolAccess(runner as PgRunner) }),
  };
}

function poolAccess(runner: PgRunner): Pick<Session, 'watch' | 'destroy'> {
  const { databaseConnection: client, releaseConnection = runner.releasePostgresConnection } = runner;
  if (!releaseConnection) return {};
  return {
    watch(onBroken) {
      client.prependListener('error', onBroken);
      return () => void client.off('error', onBroken);
    },
    destroy: () => void releaseConnection.call(runner, new Error('Unfit for the pool.')),
  };
}

/** The library tells the subscribers itself. From inside a COMMIT, their errors would pass for the server's answer. */
async function unannounced(runner: Runner, send: () => Promise<void>): Promise<void> {
  const { broadcaster } = runner;
  const broadcast = (event: string, ...args: unknown[]): unknown =>
    hasPass(runner) && TRANSACTION_EVENT.test(event)
      ? undefined
      : broadcaster.broadcast(event as never, ...(args as never));
  runner.broadcaster = Object.create(broadcaster, { broadcast: { value: broadcast } });
  await withPass(runner, send).finally(() => (runner.broadcaster = broadcaster));
}

function runnerControl(runner: Runner, level: Isolation = 'READ COMMITTED'): TransactionControl {
  const { startTransaction, commitTransaction, rollbackTransaction } = runner;
  const start = (named?: Isolation): Promise<void> => unannounced(runner, () => startTransaction.call(runner, named));
  const commit = (): Promise<void> => unannounced(runner, () => commitTransaction.call(runner));
  const rollBack = (): Promise<void> => unannounced(runner, () => rollbackTransaction.call(runner));
  return {
    async begin({ isolation, readOnly }) {
      if (readOnly) throw new PropagationError('readOnly needs PostgreSQL, MySQL, MariaDB or SQLite. Leave it out.');
      level = isolation ?? level;
      await start(isolation);
      return 'held';
    },
    guard: () => Promise.resolve('held'),
    isolation: () => Promise.resolve(level),
    keepsSnapshot: () => Promise.resolve(keepsSnapshot(level)),
    savepoint: () => start(),
    releaseSavepoint: commit,
    rollbackToSavepoint: rollBack,
    async commit() {
      // Each savepoint that the user left open takes one of these.
      for (let depth = Math.max(1, runner.transactionDepth); depth > 0; depth -= 1) await commit();
      return true;
    },
    async rollback() {
      if (!runner.isTransactionActive) return;
      // One ROLLBACK undoes every savepoint. And TypeORM 0.3.20 has counted a COMMIT that failed.
      runner.transactionDepth = 1;
      await rollBack();
    },
    classify: classifyUnguarded,
  };
}
