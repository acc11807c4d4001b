import type { TransactionControl } from '../../contracts/control';
import type { SqlResult } from '../../sql/sql-channel';
import { ignore } from '../../support/promises';
import type { PrismaConnection } from './connection';
import { endTransaction, startTransaction } from './interactive';
import type { Client, TransactionRef } from './internals';

/** A connection that only Prisma's engine can reach, so that the library's own SQL goes through it as raw queries. */
export abstract class EngineConnection implements PrismaConnection {
  abstract readonly control: TransactionControl;
  private failed = false;
  private ended = false;

  constructor(
    protected readonly client: Client,
    public ref: TransactionRef,
  ) {}

  bind(): void {}

  noteFailure(): void {
    this.failed = true;
  }

  release(dirty: boolean): Promise<void> | undefined {
    if (this.ended) return undefined;
    if (!dirty) return this.end('rollback').catch(ignore);
    // It cannot be destroyed, and its statement may run for long yet.
    this.scrub()
      .finally(() => this.end('rollback'))
      .catch(ignore);
    return undefined;
  }

  /** Frees what a rollback would leave on the connection. */
  protected scrub(): Promise<unknown> {
    return Promise.resolve();
  }

  protected async execute(sql: string): Promise<SqlResult> {
    await this.client.$executeRawInternal(this.own(), '$executeRawUnsafe', [sql]);
    return { rows: [] };
  }

  protected async query(sql: string): Promise<SqlResult> {
    return { rows: await this.client.$queryRawInternal(this.own(), '$queryRawUnsafe', [sql]) };
  }

  /** Prisma reports a COMMIT that the server turned into a rollback as a success, so the question is put first. */
  protected async commit(): Promise<boolean> {
    if (this.failed && this.client._activeProvider !== 'mongodb') {
      try {
        await this.execute('SELECT 1');
      } catch {
        return false;
      }
    }
    await this.end('commit');
    return true;
  }

  protected async restart(options: object): Promise<void> {
    await this.end('rollback');
    this.ref = await startTransaction(this.client, options);
    this.ended = false;
  }

  protected async end(how: 'commit' | 'rollback'): Promise<void> {
    if (this.ended) return;
    this.ended = true;
    await endTransaction(this.client, this.ref, how);
  }

  private own(): TransactionRef {
    return { ...this.ref, own: true };
  }
}
