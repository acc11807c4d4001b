import type { DataSource } from 'typeorm';
import type { Isolation, TransactionControl } from '../../contracts/control';
import { PropagationError } from '../../errors';
import { errorChain } from '../../support/error-chain';
import { connected, type Driver } from './driver';
import { asRunner, withPass, type Runner } from './runner';

/** Any other database, through the runner's own transaction methods. */
export function unguardedDriver(dataSource: DataSource): Driver {
  return {
    hasGuard: false,
    announces: true,
    async connect() {
      if (dataSource.options.type === 'mongodb') {
        throw new PropagationError("TypeORM's MongoDB driver has no transactions. Use Locked or withLock alone.");
      }
      return connected(asRunner(dataSource.createQueryRunner('master')));
    },
    isConflict: (error) => errorChain(error).some(({ code }) => code === '40001'),
    open: (runner, begun) => ({ control: runnerControl(runner, begun?.isolation) }),
  };
}

function runnerControl(runner: Runner, level: Isolation = 'READ COMMITTED'): TransactionControl {
  const { startTransaction, commitTransaction, rollbackTransaction } = runner;
  const start = (named?: Isolation): Promise<void> => withPass(runner, () => startTransaction.call(runner, named));
  const commit = (): Promise<void> => withPass(runner, () => commitTransaction.call(runner));
  const rollBack = (): Promise<void> => withPass(runner, () => rollbackTransaction.call(runner));
  return {
    async begin({ isolation, readOnly }) {
      if (readOnly) throw new PropagationError('readOnly needs PostgreSQL, MySQL, MariaDB or SQLite. Leave it out.');
      level = isolation ?? level;
      await start(isolation);
      return 'held';
    },
    guard: () => Promise.resolve('held'),
    isolation: () => Promise.resolve(level),
    keepsSnapshot: () => Promise.resolve(level === 'REPEATABLE READ' || level === 'SERIALIZABLE'),
    savepoint: () => start(),
    releaseSavepoint: commit,
    rollbackToSavepoint: rollBack,
    async commit() {
      // Each savepoint that the user left open takes one of these.
      for (let depth = Math.max(1, runner.transactionDepth); depth > 0; depth -= 1) await commit();
      return true;
    },
    async rollback() {
      for (let depth = runner.transactionDepth; depth > 0; depth -= 1) await rollBack();
    },
    classify: (error) => (errorChain(error).some(({ syscall }) => syscall) ? 'disconnected' : 'refused'),
  };
}
