import type { Fault, Isolation, TransactionControl } from '../../contracts/control';
import { PropagationError } from '../../errors';
import { ignore } from '../../support/promises';
import type { Driver } from './connection';
import { endTransaction, startTransaction } from './interactive';
import { EngineConnection } from './engine-connection';
import { isConnectionGone, isWriteConflict, originalCode } from './error-codes';
import { LEVEL_NAMES, type Client } from './internals';

const DEFAULT_LEVELS: Record<string, Isolation> = {
  mysql: 'REPEATABLE READ',
  mongodb: 'REPEATABLE READ',
  cockroachdb: 'SERIALIZABLE',
  sqlite: 'SERIALIZABLE',
};
const MYSQL_DEADLOCK = '1213';

function isConflict(error: unknown): boolean {
  const code = originalCode(error);
  return isWriteConflict(error) || code === '40001' || code === MYSQL_DEADLOCK;
}

function classify(error: unknown): Fault {
  if (isConnectionGone(error)) return 'disconnected';
  if (isConflict(error)) return 'rolled-back';
  return originalCode(error) === undefined ? 'other' : 'refused';
}

/** Any other database, through Prisma's own transaction calls. */
export function unguardedDriver(client: Client): Driver {
  return {
    hasGuard: false,
    isConflict,
    connect: async () => new UnguardedConnection(client, await startTransaction(client)),
  };
}

class UnguardedConnection extends EngineConnection {
  private level = DEFAULT_LEVELS[this.client._activeProvider] ?? 'READ COMMITTED';
  /** Prisma 7 spells each database's savepoints itself. */
  private readonly nests = parseInt(this.client._clientVersion, 10) >= 7;
  private readonly nested: string[] = [];

  readonly control: TransactionControl = {
    begin: async ({ isolation, readOnly }) => {
      if (readOnly) {
        throw new PropagationError(
          'readOnly needs PostgreSQL, or MySQL through @prisma/adapter-mariadb. Leave it out.',
        );
      }
      // Prisma takes a level only as it begins.
      if (isolation) await this.restart({ isolationLevel: LEVEL_NAMES[isolation] });
      this.level = isolation ?? this.level;
      return 'held';
    },
    guard: () => Promise.resolve('held'),
    isolation: () => Promise.resolve(this.level),
    keepsSnapshot: () => Promise.resolve(this.level === 'REPEATABLE READ' || this.level === 'SERIALIZABLE'),
    savepoint: (name) => this.savepoint(name),
    releaseSavepoint: (name) => this.leaveSavepoint(name, 'commit'),
    rollbackToSavepoint: (name) => this.leaveSavepoint(name, 'rollback'),
    commit: () => this.commit(),
    rollback: () => this.end('rollback'),
    classify,
  };

  /** Prisma's own rollback undoes one level at a time. */
  protected override async end(how: 'commit' | 'rollback'): Promise<void> {
    while (this.nested.pop() !== undefined) await endTransaction(this.client, this.ref, how).catch(ignore);
    await super.end(how);
  }

  private async savepoint(name: string): Promise<void> {
    if (!this.nests) return void (await this.execute(`SAVEPOINT ${name}`));
    await startTransaction(this.client, { newTxId: this.ref.id });
    this.nested.push(name);
  }

  private async leaveSavepoint(name: string, how: 'commit' | 'rollback'): Promise<void> {
    if (!this.nests) {
      if (how === 'rollback') await this.execute(`ROLLBACK TO SAVEPOINT ${name}`);
      return void (await this.execute(`RELEASE SAVEPOINT ${name}`));
    }
    if (!this.nested.includes(name)) throw new Error(`Prisma has already left the savepoint ${name}.`);
    while (this.nested.includes(name)) {
      this.nested.pop();
      await endTransaction(this.client, this.ref, how);
    }
  }
}
