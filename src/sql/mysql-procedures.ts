// On MySQL and MariaDB a procedure can end the transaction that calls it, with no error. So can DDL.
import { UnexpectedRollbackError } from '../errors';
import { NO_SAVEPOINTS, NO_SUCH_SAVEPOINT } from './mysql-errors';
import type { SqlChannel } from './sql-channel';

const MARK = 'SAVEPOINT locked_transactional_call';
const READ_COUNTS = "SHOW SESSION STATUS WHERE Variable_name IN ('Com_begin', 'Handler_rollback')";

export type Ending = 'committed' | 'rolled-back' | undefined;

/** Call it before the statement. Returns the function that tells afterwards whether that has ended the transaction. */
export async function markTransaction(sql: SqlChannel): Promise<() => Promise<Ending>> {
  const succeeds = (statement: string, unless: string): Promise<boolean> =>
    sql.run([statement]).then(
      () => true,
      (error: unknown) => (sql.codeOf(error) === unless ? false : Promise.reject(error)),
    );
  const before = (await succeeds(MARK, NO_SAVEPOINTS)) ? await readCounts(sql) : undefined;
  return async () => {
    if (!before || (await succeeds(`RELEASE ${MARK}`, NO_SUCH_SAVEPOINT))) return undefined;
    const after = await readCounts(sql);
    // START TRANSACTION commits, and a rollback after it concerns the procedure's own work.
    const rolledBack = after.Com_begin === before.Com_begin && after.Handler_rollback !== before.Handler_rollback;
    return rolledBack ? 'rolled-back' : 'committed';
  };
}

async function readCounts(sql: SqlChannel): Promise<Record<string, string>> {
  const { rows } = await sql.run([READ_COUNTS]);
  return Object.fromEntries(rows.map((row) => [String(row.Variable_name), String(row.Value)]));
}

export function rolledBackByProcedure(): UnexpectedRollbackError {
  return new UnexpectedRollbackError(
    'A procedure has rolled back the transaction that called it, and with it all earlier work. Let its handler ' +
      'RESIGNAL the error, or roll back to a savepoint of its own.',
  );
}
