import { cancelStatement, type PoolSettings } from '../../sql/pg-cancel';
import { isInTransaction, runningQuery, sendTogether, type PgSession } from '../../sql/pg-client';
import { askOutsidePool } from '../../sql/pg-outside';
import { sendAhead } from '../../sql/pg-pipeline';
import { PgpoolCheck } from '../../sql/pgpool';
import type { BuiltInDriver } from './session';

/** The driver for one pool of `pg`, whichever ORM has it. */
export function nodePostgres(settings: () => PoolSettings | undefined): BuiltInDriver<PgSession> {
  const pgpool = new PgpoolCheck();
  return {
    before: (client, statements) => pgpool.before(client, statements),
    run: (client, statements) =>
      sendTogether(client, statements[0]?.startsWith('START') ? afterLeftovers(client, statements) : statements),
    busyWith(client) {
      const query = runningQuery(client);
      return query?.cursor ? 'cursor' : query ? 'statement' : undefined;
    },
    runAhead: sendAhead,
    sessionId: (client) => client.processID,
    askOutside: (client, sql, done) => askOutsidePool(client, settings(), sql, done),
    cancel: (client) => cancelStatement(client, settings()),
  };
}

/**
 * The connection's last user may have left a transaction open, whose snapshot BEGIN would inherit. That one is
 * committed, as MySQL would. With BEGIN first, the server gives no warning if there is none.
 */
function afterLeftovers(client: PgSession, statements: readonly string[]): readonly string[] {
  const isOpen = isInTransaction(client);
  return isOpen === false ? statements : [...(isOpen ? [] : ['BEGIN']), 'COMMIT', ...statements];
}
