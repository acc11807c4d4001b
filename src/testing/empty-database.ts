import type { Isolation, TransactionControl } from '../contracts/control';
import type { Connection, Database, DatabaseHost, TransactionLink } from '../contracts/database';
import { ignore } from '../support/promises';

/** A database that stores nothing, and grants whatever the engine asks for. */
export function emptyDatabase(): Database {
  let host: DatabaseHost | undefined;
  return {
    resource: {},
    usesGuard: () => true,
    attach: (given) => ((host = given), ignore),
    async connect() {
      const connection: Connection = {
        control: emptyControl(),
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

function emptyControl(): TransactionControl {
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
    savepoint: done,
    releaseSavepoint: done,
    rollbackToSavepoint: done,
    keepGuards: done,
    commit: async () => true,
    rollback: done,
    classify: () => 'other',
  };
}
