import { ROLLBACK_MS } from '../../support/limits';
import { settlesWithin, type Wait } from '../../support/promises';
import { check, confirm, keepKeysUntil } from '../invariant';
import { settleLostCommit } from './lost-commit';
import { STATEMENT_FAILED, unexpectedRollback, type Scope } from './scope';
import { Silence } from './silence-watch';
import type { Receipt, Transaction } from './transaction';

/** What the call that began a transaction does around its COMMIT. */
export interface CommitSteps {
  awaitListeners?(listeners: Promise<unknown>): Promise<unknown>;
  /** No more of its code will run in the transaction. */
  workEnded(): void;
  commitSent(): void;
}

/** Resolves only if the work is stored. Otherwise the caller goes on to `rollBack`. */
export async function commit(root: Scope, steps?: CommitSteps): Promise<void> {
  const { transaction } = root;
  const { session, control } = transaction;
  assertCommittable(root);
  const listeners = transaction.announce('beforeCommit');
  if (listeners) await (steps?.awaitListeners?.(listeners) ?? listeners);
  for (;;) {
    const others = session.outwaitCommits();
    if (others) await transaction.aborted.race(others);
    const turn = lockForCommit(transaction);
    if (turn) await session.queueCommit(turn);
    // From here to `committing` nothing is awaited, so no call can join unseen.
    if (root.calls.count === 0) break;
    session.mutex.unlock();
    await transaction.aborted.race(root.finishWork());
  }
  try {
    steps?.workEnded();
    assertCommittable(root);
    transaction.moveTo('committing');
    const { relied, receipt } = transaction;
    // The check would be old by the time that COMMIT left the driver's queue.
    const ahead = relied.some(({ guard, parent }) => guard !== session || parent) && control.drained?.();
    if (ahead) await beforeCommit(transaction, ahead);
    const keeping = session.keepNeededGuards();
    if (keeping) await beforeCommit(transaction, keeping);
    if (receipt) await writeReceipt(transaction, receipt);
    const confirmed = confirm(relied, true, session);
    if (confirmed) await confirmed;
    check(transaction.relied);
    session.giveUpOtherGrants();
    const answer = inTime(transaction, sendCommit(transaction)).catch((error: unknown) =>
      failCommit(transaction, error, keeping !== undefined),
    );
    steps?.commitSent();
    const stored = await keepKeysUntil(relied, answer, session);
    // A stream that COMMIT waited for may have failed, and taken the transaction with it.
    if (!stored || transaction.failed.raised) throw unexpectedRollback(STATEMENT_FAILED, transaction.statementError);
    transaction.moveTo('committed');
    if (!transaction.provesNothing) for (const grant of relied) grant.noteCommitted();
    const cleaning = session.dirty ? undefined : control.cleanUp?.();
    if (cleaning) await cleaning.catch(() => session.markDirty());
  } catch (error) {
    transaction.fail(error);
    throw error;
  } finally {
    session.mutex.unlock();
  }
  const after = announceEnd(root, 'afterCommit');
  if (after) await after;
}

/** Never fails: a connection that will not roll back is destroyed, which does the same. */
export async function rollBack(root: Scope, cause: unknown): Promise<void> {
  const { transaction } = root;
  const { session, aborted } = transaction;
  transaction.fail(cause);
  if (transaction.state === 'unknown') return;
  transaction.moveTo('rolled-back');
  transaction.grants.loseThoseInUse(cause);
  await transaction.announceSafely('beforeRollback');
  const interrupted = aborted.raised && session.mutex.locked ? session.interrupt() : undefined;
  const others = session.outwaitCommits();
  if (others) await others;
  const rolledBack = session.mutex
    // A cancellation still on its way could hit the connection's next user.
    .run(() => Promise.resolve(interrupted).then(() => session.rollBack()))
    .catch(() => session.markDirty());
  const deadline = aborted.raised ? 0 : transaction.deadline;
  await inTime({ deadline, session }, rolledBack).catch(() => session.markDirty());
  await announceEnd(root, 'afterRollback');
}

/** A session that has broken, or keeps guards for a child, cannot take the listeners' statements, so they are told with the hooks. */
function announceEnd({ transaction, hooks }: Scope, moment: 'afterCommit' | 'afterRollback'): Wait {
  const { kept, dirty } = transaction.session;
  if (kept.length === 0 && !(dirty && moment === 'afterCommit' && transaction.receipt))
    return transaction.announceSafely(moment);
  return void hooks.addFirst(() => transaction.announce(moment, false, true));
}

/** Takes the session's mutex, unless the transaction is given up on first. */
function lockForCommit({ session, aborted }: Transaction): Wait {
  const lock = (): Wait => {
    const turn = session.mutex.lock();
    const abandon = (error: unknown): never => {
      void turn?.then(() => session.mutex.unlock());
      throw error;
    };
    return turn && aborted.race(turn).catch(abandon);
  };
  // Sent into a closed socket, a COMMIT that never arrived would look like one whose answer was lost.
  return session.heartbeat.inDoubt ? aborted.race(session.heartbeat.ping()).then(lock) : lock();
}

/** A network that drops bytes gives no answer for minutes, so `timeoutMs` bounds the ending too. */
function inTime<T>({ deadline, session }: Pick<Transaction, 'deadline' | 'session'>, sent: Promise<T>): Promise<T> {
  const answer = session.guarded.length > 0 ? session.heartbeat.silenced.race(sent) : sent;
  if (deadline === Infinity) return answer;
  return settlesWithin(answer, Math.max(deadline - performance.now(), 0) + ROLLBACK_MS).then((settled) =>
    settled ? answer : Promise.reject(new Silence('The database did not answer within timeoutMs.')),
  );
}

function beforeCommit(transaction: Transaction, sent: Promise<unknown>): Promise<unknown> {
  return inTime(transaction, sent).catch((error: unknown) => failBeforeCommit(transaction, error));
}

function failBeforeCommit(transaction: Transaction, cause: unknown): never {
  transaction.fail(cause);
  const fault = transaction.control.classify(cause);
  if (fault === 'evicted' || fault === 'disconnected' || cause instanceof Silence) transaction.session.broken(cause);
  throw transaction.aborted.raised ? transaction.aborted.reason : cause;
}

function writeReceipt(transaction: Transaction, receipt: Receipt): Promise<void> {
  return inTime(transaction, receipt.write()).catch((error: unknown) => {
    if (transaction.control.classify(error) !== 'aborted') failBeforeCommit(transaction, error);
    throw unexpectedRollback(STATEMENT_FAILED, transaction.statementError);
  });
}

/** Only a session with guards is watched for silence. With a receipt, it is safe to stop waiting at any time. */
function sendCommit({ control, receipt, session }: Transaction): Promise<boolean> {
  const sent = control.commit();
  if (!receipt || session.guarded.length > 0) return sent;
  return settlesWithin(sent, receipt.leaseMs).then((settled) =>
    settled ? sent : Promise.reject(new Silence('The database did not answer COMMIT within leaseMs.')),
  );
}

/** Resolves only if the work turns out to be stored. */
function failCommit(transaction: Transaction, cause: unknown, keptGuards: boolean): Promise<true> {
  const { control } = transaction;
  const fault = control.classify(cause);
  if (control.lostGuards) transaction.session.broken(cause);
  // A session that keeps guards can also be evicted after its COMMIT.
  if (fault === 'evicted' && !keptGuards) failBeforeCommit(transaction, cause);
  const refused = !['disconnected', 'evicted', 'other'].includes(fault) && !(cause instanceof Silence);
  if (refused && (control.provesRollback?.(cause) ?? true)) throw cause;
  return settleLostCommit(transaction, cause);
}

function assertCommittable(root: Scope): void {
  const { aborted, failed } = root.transaction;
  if (aborted.raised) throw aborted.reason;
  root.assertNotRollbackOnly();
  if (failed.raised) throw unexpectedRollback('the connection broke', failed.reason);
}
