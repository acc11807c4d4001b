import type { TransactionControl } from '../../contracts/control';
import { postgresDialect, type Dialect } from '../../sql/dialects';
import { NO_TRANSACTION } from '../../sql/postgres-errors';
import { givesAnswer, type SqlChannel, type SqlResult } from '../../sql/sql-channel';
import { accelerateLimitMs } from './accelerate';
import type { Driver } from './connection';
import { startTransaction } from './interactive';
import { EngineConnection } from './engine-connection';
import { askThroughPool } from './engine-outside';
import { isConnectionGone, isConstraintViolation, isWriteConflict, originalCode } from './error-codes';
import type { Client, TransactionRef } from './internals';

/** The rest are executed: Prisma cannot read the `void` that a lock function returns. */
const GIVES_ROWS = /(^|\*\/ )SHOW | AS (isolation|pid)\b/;
const UNLOCKS = /^SELECT pg_advisory_unlock/;
const CONNECTION_FAILURE = '08006';

function codeOf(error: unknown): string | undefined {
  if (isConnectionGone(error)) return CONNECTION_FAILURE;
  return originalCode(error) ?? (isWriteConflict(error) ? '40001' : isConstraintViolation(error) ? '23000' : undefined);
}

/** PostgreSQL behind any other driver adapter, or behind none. */
export function enginePostgresDriver(client: Client): Driver {
  const dialect = postgresDialect();
  const askOutside = askThroughPool(client);
  return {
    hasGuard: true,
    isConflict: (error) => dialect.isConflict(codeOf(error)),
    connect: async () => new PostgresConnection(client, await startTransaction(client), dialect, askOutside),
  };
}

class PostgresConnection extends EngineConnection {
  readonly control: TransactionControl;

  constructor(client: Client, ref: TransactionRef, dialect: Dialect, askOutside: Required<SqlChannel>['askOutside']) {
    super(client, ref);
    const channel: SqlChannel = {
      codeOf: (error) => (error === this.doubt ? CONNECTION_FAILURE : codeOf(error)),
      askOutside,
      run: (statements) => this.run(statements),
    };
    this.control = dialect.control(channel, { isolation: undefined });
    if (accelerateLimitMs(client) !== undefined) this.renewBetweenAttempts();
  }

  /** Prisma's transaction goes on. A new object names it, since the old one leads to the one that has ended. */
  successor(): this {
    this.ref = { ...this.ref };
    return this;
  }

  protected override async scrub(): Promise<void> {
    await this.rollBackAndUnlock(['SELECT pg_advisory_unlock_all()']);
  }

  /** Between two transactions, a pooler would give the next statement to another session. */
  private async rollBackAndUnlock(unlocks: readonly string[]): Promise<SqlResult> {
    await this.execute('ROLLBACK AND CHAIN').catch((error: unknown) => {
      if (codeOf(error) !== NO_TRANSACTION) throw error;
    });
    for (const sql of unlocks) await this.execute(sql);
    return this.execute('ROLLBACK');
  }

  /** Otherwise the wait for a guard would use up the time that Accelerate gives the transaction. */
  private renewBetweenAttempts(): void {
    const begin = this.control.begin.bind(this.control);
    let holdsNothing: boolean | undefined;
    this.control.begin = async (request) => {
      if (holdsNothing) await this.restart();
      const result = await begin(request);
      // After one transaction has begun, the session may keep its guards for the next.
      holdsNothing = holdsNothing !== false && result !== 'held';
      return result;
    };
  }

  /** One at a time, since the engine may prepare them. */
  private async run(statements: readonly string[]): Promise<SqlResult> {
    let result: SqlResult = { rows: [] };
    for (const [index, sql] of statements.entries()) {
      if (this.givenUp) throw new Error('The transaction was given up on between two of its statements.');
      if (sql === 'ROLLBACK' && UNLOCKS.test(statements[index + 1] ?? ''))
        return this.rollBackAndUnlock(statements.slice(index + 1));
      if (sql === 'COMMIT') return { rows: [], command: (await this.commit()) ? 'COMMIT' : 'ROLLBACK' };
      if (GIVES_ROWS.test(sql) || givesAnswer(sql)) result = await this.query(sql);
      else await (sql.startsWith('COMMIT') ? this.committing(this.execute(sql)) : this.execute(sql));
    }
    return result;
  }
}
