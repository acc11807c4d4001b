import type { TransactionLink } from '../../contracts/connection';
import type { AutocommitStatement, DatabaseHost } from '../../contracts/host';
import { PropagationError, UnexpectedRollbackError } from '../../errors';
import {
  boundaryIn,
  isCommit,
  isRead,
  isWrite,
  isWriteOrDdl,
  leavesOpen,
  locksRows,
  setsIsolation,
  undoesSavepoint,
} from '../../sql/statement-text';
import { followSavepoints } from './raw-savepoints';

const MAY_CONCERN_CONTROL = /savepoint|isolation|rollback|(?:^|[;/\n])\s*release/i;

/**
 * Sends the user's SQL through the gate of a transaction, and tells the control of what it sets or undoes.
 * The other parameters are those of `TransactionLink.statement`.
 */
export function sendInTransaction<T>(
  link: TransactionLink,
  sql: string,
  sendAsItIs: () => PromiseLike<T>,
  outside: () => PromiseLike<T>,
  writes = (): boolean => isWriteOrDdl(sql),
  reads = (): boolean => isRead(sql),
): Promise<T> {
  const { connection } = link;
  const { control } = connection;
  // Behind a stream, the control's questions would go unanswered.
  const send = control.watch
    ? (): PromiseLike<T> => (connection.streaming ? undefined : control.watch?.(sql, sendAsItIs)) ?? sendAsItIs()
    : sendAsItIs;
  const isBoundary = boundaryIn(sql) !== undefined;
  if (!isBoundary && !MAY_CONCERN_CONTROL.test(sql)) return link.statement(send, outside, writes, reads);
  const sendInTurn = (): PromiseLike<T> => {
    if (/savepoint/i.test(sql)) control.beforeSavepointIsSet?.();
    const mayChangeLevel = isBoundary || setsIsolation(sql);
    return control.beforeIsolationIsSet && mayChangeLevel ? control.beforeIsolationIsSet().then(send) : send();
  };
  const sent = followSavepoints(link, sql, () => link.statement(sendInTurn, outside, writes, reads));
  return undoesSavepoint(sql) ? sent.then((result) => link.restoreGuards().then(() => result)) : sent;
}

/** What SQL outside the library's transactions does. Whatever is not known to be a read counts as a write. */
export function effectsOf(
  sql: string,
): Pick<AutocommitStatement<unknown>, 'writes' | 'reads' | 'locksRows' | 'commits'> {
  return {
    writes: () => !isRead(sql) || isWrite(sql),
    reads: () => isRead(sql),
    locksRows: () => locksRows(sql),
    commits: () => isCommit(sql),
  };
}

/** The error for SQL that would end a transaction of the library, and drop its guards, or begin another in it. */
export function boundaryError(sql: string): PropagationError | undefined {
  const boundary = boundaryIn(sql);
  if (!boundary) return undefined;
  return new PropagationError(
    `${boundary} was refused: this transaction is ended by the call that began it. Return to commit, or throw to roll ` +
      "back. For a transaction inside it, use withTransaction() with propagation 'NESTED' or 'REQUIRES_NEW'.",
  );
}

/** The transactions that the user has ended with SQL, while they had no key. */
const endedByHand = new WeakSet<TransactionLink>();

/** For an ORM whose users may end a transaction with SQL, as long as no lock depends on it. */
export function boundaryErrorUnderLock(
  link: TransactionLink,
  sql: string,
  host: DatabaseHost | undefined,
): PropagationError | undefined {
  const refusal = boundaryError(sql);
  if (link.state !== 'open' || !(refusal || endedByHand.has(link))) return undefined;
  if (host?.isUnderLock()) return refusal ?? noTransactionLeft();
  if (refusal && link.hasKeys?.()) return refusal;
  if (refusal && leavesOpen(sql) === false) endedByHand.add(link);
  else if (refusal) endedByHand.delete(link);
  return undefined;
}

function noTransactionLeft(): PropagationError {
  return new PropagationError(
    'A raw COMMIT or ROLLBACK has ended this transaction, so the work of a locked call in it could not be rolled back. ' +
      'Leave the ending to the call that began the transaction.',
  );
}

/** For a statement under a lock that should commit by itself. */
export function leftInTransaction(): PropagationError {
  return new PropagationError(
    'The pool gave this statement a connection on which it would be part of a transaction that nobody commits. End ' +
      'every transaction before its connection is released, and on MySQL leave autocommit on. Or use withTransaction().',
  );
}

/** For a statement under a lock whose connection goes back to the pool straight after it. */
export function beginsInVain(sql: string): PropagationError | undefined {
  if (!leavesOpen(sql)) return undefined;
  return new PropagationError(
    'This SQL begins a transaction on a connection that goes back to the pool, so later statements would not be part of ' +
      'it. Use withTransaction().',
  );
}

/** For a statement that cannot wait for its turn at the gate. Throws if it may not be sent. */
export function admitPastGate(link: TransactionLink, sql: string, host: DatabaseHost | undefined): void {
  const refusal = boundaryErrorUnderLock(link, sql, host);
  if (refusal) throw refusal;
  link.admit?.(() => isRead(sql));
  if (setsIsolation(sql)) link.connection.control.doubtIsolation?.();
}

/** For the COMMIT of a transaction that the user began, and that a locked call has written in. */
export function answeredWithRollback(): UnexpectedRollbackError {
  return new UnexpectedRollbackError(
    'The server has rolled back the work before this COMMIT, because a statement failed and its error was caught. Let ' +
      'the error through.',
  );
}
