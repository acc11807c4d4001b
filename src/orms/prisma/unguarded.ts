import { keepsSnapshot, type Fault, type Isolation, type TransactionControl } from '../../contracts/control';
import { PropagationError } from '../../errors';
import { isMysqlConflict } from '../../sql/mysql-errors';
import { isPostgresConflict } from '../../sql/postgres-errors';
import type { Driver } from './connection';
import { startTransaction } from './interactive';
import { EngineConnection } from './engine-connection';
import { EngineSavepoints } from './engine-savepoints';
import { isConnectionGone, isConstraintViolation, isWriteConflict, originalCode } from './error-codes';
import { LEVEL_NAMES, type Client } from './internals';

const DEFAULT_LEVELS: Record<string, Isolation> = {
  mysql: 'REPEATABLE READ',
  mongodb: 'REPEATABLE READ',
  cockroachdb: 'SERIALIZABLE',
  sqlite: 'SERIALIZABLE',
};

function isConflict({ _activeProvider: provider }: Client, error: unknown): boolean {
  const code = originalCode(error);
  return isWriteConflict(error) || (provider === 'mysql' ? isMysqlConflict(code) : isPostgresConflict(code));
}

function classify(client: Client, error: unknown): Fault {
  if (isConnectionGone(error)) return 'disconnected';
  if (isConflict(client, error)) return 'rolled-back';
  return originalCode(error) !== undefined || isConstraintViolation(error) ? 'refused' : 'other';
}

/** Any other database, through Prisma's own transaction calls. */
export function unguardedDriver(client: Client): Driver {
  return {
    hasGuard: false,
    isConflict: (error) => isConflict(client, error),
    connect: async () => new UnguardedConnection(client, await startTransaction(client)),
  };
}

class UnguardedConnection extends EngineConnection {
  private level = DEFAULT_LEVELS[this.client._activeProvider] ?? 'READ COMMITTED';
  private readonly savepoints = new EngineSavepoints(
    this.client,
    () => this.ref,
    (sql) => this.execute(sql),
  );

  readonly control: TransactionControl = {
    begin: async ({ isolation, readOnly }) => {
      if (readOnly) {
        throw new PropagationError(
          'readOnly needs PostgreSQL, @prisma/adapter-mariadb or @prisma/adapter-better-sqlite3. Leave it out.',
        );
      }
      // Prisma takes a level only as it begins.
      if (isolation) await this.restart({ isolationLevel: LEVEL_NAMES[isolation] });
      this.level = isolation ?? this.level;
      return 'held';
    },
    guard: () => Promise.resolve('held'),
    isolation: () => Promise.resolve(this.level),
    keepsSnapshot: () => Promise.resolve(keepsSnapshot(this.level)),
    savepoint: (name) => this.savepoints.set(name),
    releaseSavepoint: (name) => this.savepoints.leave(name, 'commit'),
    rollbackToSavepoint: (name) => this.savepoints.leave(name, 'rollback'),
    commit: () => this.commit(),
    rollback: () => this.end('rollback'),
    classify: (error) => (error === this.doubt ? 'disconnected' : classify(this.client, error)),
  };

  protected override async end(how: 'commit' | 'rollback'): Promise<void> {
    await this.savepoints.leaveAll(how);
    await super.end(how);
  }
}
