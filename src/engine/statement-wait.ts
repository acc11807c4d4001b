import type { AutocommitStatement, StatementSession } from '../contracts/host';
import { DeadlockError } from '../errors';
import { ROLLBACK_MS, ROW_CHECK_MS, ROW_RECHECK_MS, UNPROVEN_JAM_MS } from '../support/limits';
import { settlesWithin } from '../support/promises';
import type { Configuration } from './configuration';
import type { Context } from './context';
import { isBlockedBy, JOIN_OR_DEFER, possibleBlockers } from './transaction/blockers';

/** For a statement that cannot get a transaction of the library, and so no `RowWaitWatch`. Settles as it does. */
export function unlessBlockedByCaller<T>(
  context: Context,
  { database, defaults }: Configuration,
  statement: AutocommitStatement<T>,
  answer: Promise<T>,
): Promise<T> {
  if (!statement.session || database.singleConnection || possibleBlockers(context, database).length === 0)
    return answer;
  const waitMs = context.selfWaitMs() ?? defaults.waitMs;
  const watch = async (): Promise<T> => {
    let since: number | undefined;
    for (let ms = ROW_CHECK_MS; !(await settlesWithin(answer, ms));) {
      const session = statement.session?.();
      if (!session) continue;
      since ??= performance.now();
      if (performance.now() - since < waitMs) continue;
      const stuck = { control: session.control, since };
      const isBlocked = await isBlockedBy(possibleBlockers(context, database), stuck, waitMs);
      if (isBlocked && statement.session?.()) await cancel(session, answer, waitMs);
      ms = ROW_RECHECK_MS;
    }
    return answer;
  };
  return watch();
}

/** Returns if the statement goes on, or has ended in some other way. */
async function cancel(session: StatementSession, answer: Promise<unknown>, waitMs: number): Promise<void> {
  // Until the request has arrived, it could hit the next statement on that session.
  await settlesWithin(session.interrupt(), UNPROVEN_JAM_MS);
  if (!(await settlesWithin(answer, ROLLBACK_MS))) return;
  await answer.catch((cause: unknown) => {
    if (session.control.classify(cause) !== 'refused') return;
    const message =
      `A statement outside its open transaction has waited ${waitMs} ms for a row or a table that this transaction ` +
      `has locked, and was cancelled. ${JOIN_OR_DEFER}`;
    throw new DeadlockError(message, { cause });
  });
}
