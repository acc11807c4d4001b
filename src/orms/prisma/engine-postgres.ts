import type { TransactionControl } from '../../contracts/control';
import { isPostgresConflict, PostgresControl, type PostgresHints } from '../../sql/postgres';
import type { SqlResult } from '../../sql/sql-channel';
import type { Driver } from './connection';
import { startTransaction } from './interactive';
import { EngineConnection } from './engine-connection';
import { isConnectionGone, isWriteConflict, originalCode } from './error-codes';
import type { Client, TransactionRef } from './internals';

/** The rest are executed: Prisma cannot read the `void` that a lock function returns. */
const GIVES_ROWS = /^SHOW | AS (isolation|pid)\b/;

function codeOf(error: unknown): string | undefined {
  if (isConnectionGone(error)) return '08006';
  return originalCode(error) ?? (isWriteConflict(error) ? '40001' : undefined);
}

/** PostgreSQL behind any other driver adapter, or behind none. */
export function enginePostgresDriver(client: Client): Driver {
  const hints: PostgresHints = {};
  return {
    hasGuard: true,
    isConflict: (error) => isPostgresConflict(codeOf(error)),
    connect: async () => new PostgresConnection(client, await startTransaction(client), hints),
  };
}

class PostgresConnection extends EngineConnection {
  readonly control: TransactionControl;

  constructor(client: Client, ref: TransactionRef, hints: PostgresHints) {
    super(client, ref);
    this.control = new PostgresControl({ codeOf, run: (statements) => this.run(statements) }, hints, true);
  }

  /** Prisma's transaction goes on. A new object names it, since the old one leads to the one that has ended. */
  successor(): this {
    this.ref = { ...this.ref };
    return this;
  }

  protected override async scrub(): Promise<void> {
    await this.run(['ROLLBACK', 'SELECT pg_advisory_unlock_all()']);
  }

  /** One at a time, since the engine may prepare them. */
  private async run(statements: readonly string[]): Promise<SqlResult> {
    let result: SqlResult = { rows: [] };
    for (const sql of statements) {
      if (sql === 'COMMIT') return { rows: [], command: (await this.commit()) ? 'COMMIT' : 'ROLLBACK' };
      if (GIVES_ROWS.test(sql)) result = await this.query(sql);
      else await this.execute(sql);
    }
    return result;
  }
}
