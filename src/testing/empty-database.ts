import type { Connection, TransactionLink } from '../contracts/connection';
import type { Isolation, TransactionControl } from '../contracts/control';
import type { Database } from '../contracts/database';
import type { DatabaseHost } from '../contracts/host';
import { ignore } from '../support/promises';
import { MemoryResults } from './memory-results';

/** A database that stores nothing but the results of idempotency keys, and grants whatever the engine asks for. */
export function emptyDatabase(): Database {
  let host: DatabaseHost | undefined;
  const results: ConstructorParameters<typeof MemoryResults>[0] = new Map();
  return {
    resource: {},
    usesGuard: () => true,
    attach: (given) => ((host = given), ignore),
    async connect() {
      const connection: Connection = {
        control: emptyControl(new MemoryResults(results)),
        bind: ignore,
        release: ignore,
        successor: () => connection,
      };
      return connection;
    },
    // A mocked query runner stands for the current transaction. With none, the call begins its own.
    resolve: () => host?.current() as TransactionLink,
    isConflict: () => false,
  };
}

function emptyControl(results: MemoryResults): TransactionControl {
  let level: Isolation = 'READ COMMITTED';
  const done = async (): Promise<void> => {};
  return {
    async begin({ isolation }) {
      level = isolation ?? level;
      return 'held';
    },
    guard: async () => 'held',
    isolation: async () => level,
    keepsSnapshot: async () => false,
    savepoint: async (name) => results.savepoint(name),
    releaseSavepoint: done,
    rollbackToSavepoint: async (name) => results.rollBack(name),
    keepGuards: done,
    commit: async () => (results.commit(), true),
    rollback: async () => results.rollBack(),
    results: () => results,
    classify: () => 'other',
  };
}
