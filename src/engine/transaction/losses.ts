// The ways in which a grant is lost with its transaction or its guard.
import { LockLostError } from '../../errors';
import type { Grant } from '../../locks/grant';
import { quote } from '../../support/quote';

const DETACH = 'If this work does not depend on that key, start it through detach(), or in afterRollback().';

export function connectionLost(key: string, cause: unknown): LockLostError {
  const message =
    `The lock on ${quote(key)} was lost with the database connection, and the transaction rolled back. ` +
    'It is safe to try again. Either somebody evicted it, or the connection broke. If the process was paused or ' +
    'blocked for longer than leaseMs, raise that.';
  return new LockLostError(message, { key, cause });
}

export function givenUp(key: string, cause: unknown): LockLostError {
  const message =
    `The call that took ${quote(key)} was rolled back while its method was still running, and no longer holds it. ` +
    `Nothing more may be stored under that key. ${DETACH}`;
  return new LockLostError(message, { key, cause });
}

export function givenUpUnder(key: string, method: string, cause: unknown): LockLostError {
  const message =
    `${method} was rolled back while it was still running, and its caller has gone on under ${quote(key)}. So it and ` +
    `its children may store nothing more under that key. ${DETACH}`;
  return new LockLostError(message, { key, cause });
}

export function leftOpen(key: string | undefined, method: string, cause: unknown): LockLostError {
  const message =
    `${method} used this transaction under ${quote(key)}, and failed while it was still open. It would now commit ` +
    'without that key, so roll it back. A transaction from withTransaction() keeps the key until it ends.';
  return new LockLostError(message, { key, cause });
}

export function keptGuardLost(key: string, cause: unknown): LockLostError {
  const message =
    `The lock on ${quote(key)} was lost with the database connection that kept it, by an eviction or a fault. ` +
    'Nothing more may be stored under that key, and what has been committed stays.';
  return new LockLostError(message, { key, cause });
}

export function loseWithSession(guarded: readonly Grant[], kept: readonly Grant[], cause: unknown): void {
  let error: LockLostError | undefined;
  for (const grant of [...guarded]) {
    // Whoever has ended the session may free the lease next.
    if (grant.parent) grant.root.terms.lease?.doubt();
    if (grant.stands) grant.lose((error ??= (kept.includes(grant) ? keptGuardLost : connectionLost)(grant.key, cause)));
    if (grant.minimumHold?.keepsGuard) void grant.minimumHold.leaveToStore();
  }
}

export function notKept(key: string): LockLostError {
  const message =
    `The transaction that held ${quote(key)} has ended, and its adapter cannot keep the guard for a call that ` +
    `outlives it. Await that call. ${DETACH}`;
  return new LockLostError(message, { key });
}

export function notConfirmed(key: string | undefined): LockLostError {
  const message =
    `The connection that guards ${quote(key)} did not answer within leaseMs, so this work was not stored. ` +
    'If a long statement or a stream has that connection, let it finish first, or raise leaseMs.';
  return new LockLostError(message, { key });
}

export function notRestored(key: string): LockLostError {
  const message =
    `A rollback to a savepoint dropped the guard on ${quote(key)} and another transaction took it, so this one ` +
    'rolled back. It is safe to try again. Take the key before the savepoint to avoid this.';
  return new LockLostError(message, { key });
}
