import type { TransactionLink } from '../../contracts/connection';
import type { TransactionControl } from '../../contracts/control';
import type { SqlResult } from '../../sql/sql-channel';
import { Timer } from '../../support/clock';
import { ignore } from '../../support/promises';
import { accelerateLimitMs, giveUpAfterMs, limitReached } from './accelerate';
import type { PrismaConnection } from './connection';
import { endTransaction, startTransaction } from './interactive';
import type { Client, TransactionRef } from './internals';
import { provesRollback } from './refused-commit';

/** A connection that only Prisma's engine can reach, so that the library's own SQL goes through it as raw queries. */
export abstract class EngineConnection implements PrismaConnection {
  abstract readonly control: TransactionControl;
  rollingBack: Promise<void> | undefined;
  /** The failure of a COMMIT that may have been stored all the same. */
  protected doubt: unknown;
  /** Once it is set, the library's own SQL stops at its next statement. */
  protected givenUp = false;
  /** The user's last one. Never rejects. */
  private request = Promise.resolve();
  private failed = false;
  private ended = false;
  private link: TransactionLink | undefined;
  private limit: Timer | undefined;

  constructor(
    protected readonly client: Client,
    public ref: TransactionRef,
  ) {
    this.watchLimit();
  }

  bind(link: TransactionLink): void {
    this.link = link;
  }

  follow(send: () => Promise<unknown>): Promise<unknown> {
    const answer = send();
    this.request = answer.then(ignore, () => void (this.failed = true));
    return answer;
  }

  release(dirty: boolean): Promise<void> | undefined {
    if (this.ended) return undefined;
    if (!dirty) return this.end('rollback').catch(ignore);
    this.givenUp = true;
    // It cannot be destroyed, and its request may run for long yet. After a ROLLBACK, the rest would commit by itself.
    this.rollingBack = this.request
      .then(() => this.scrub())
      .finally(() => this.end('rollback'))
      .then(ignore, ignore);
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
    await this.committing(this.end('commit'));
    return true;
  }

  protected committing<T>(answer: Promise<T>): Promise<T> {
    return answer.catch((error: unknown) => {
      if (!provesRollback(this.client._activeProvider, error)) this.doubt = error;
      throw error;
    });
  }

  protected async restart(options?: object): Promise<void> {
    await this.end('rollback');
    this.ref = await startTransaction(this.client, options);
    this.ended = false;
    this.watchLimit();
  }

  protected async end(how: 'commit' | 'rollback'): Promise<void> {
    if (this.ended) return;
    this.ended = true;
    this.limit?.clear();
    await endTransaction(this.client, this.ref, how);
  }

  private watchLimit(): void {
    const limitMs = accelerateLimitMs(this.client);
    if (limitMs === undefined) return;
    this.limit = new Timer(giveUpAfterMs(limitMs), () => this.link?.broken(limitReached(limitMs)), false);
  }

  private own(): TransactionRef {
    return { ...this.ref, own: true };
  }
}
