import type { BeginRequest, GuardRequest } from '../contracts/control';
import { advisoryLockId } from './key-hash';

const WAIT_SAVEPOINT = 'locked_transactional_wait';
const GUARD_SAVEPOINT = 'locked_transactional_guard';
const ISOLATION = "current_setting('transaction_isolation') AS isolation";
/** A SELECT has at most 1,664 columns. */
const KEYS_IN_A_SELECT = 512;

export const OPEN_WAIT = `SAVEPOINT ${WAIT_SAVEPOINT}`;
export const UNDO_WAIT = [`ROLLBACK TO SAVEPOINT ${WAIT_SAVEPOINT}`, `RELEASE SAVEPOINT ${WAIT_SAVEPOINT}`];
/** A failed statement drops the locks and settings of the innermost savepoint, so they need one after them. */
export const PROTECT = `SAVEPOINT ${GUARD_SAVEPOINT}`;
export const RECOVER = `ROLLBACK TO SAVEPOINT ${GUARD_SAVEPOINT}`;
/** Unlike a SELECT, it takes no snapshot. */
export const PING = 'SHOW server_version';
/** It works in an aborted transaction too. */
export const NOTHING = ';';
export const BACKEND = 'SELECT pg_backend_pid() AS pid';
/** Copies of one image share their system identifier. Pgpool-II sends a volatile function to the primary. */
export const DESCRIBE_SERVER =
  "SELECT concat(extract(epoch FROM pg_postmaster_start_time()), ':', current_database()) AS server, random() AS volatile";

/** A request, with each guard as the end of a call to a lock function: `('1')`, or `_shared('1')`. */
export interface LockRequest extends GuardRequest {
  readonly locks: readonly string[];
}

export function lockOf(key: string, shared: boolean): string {
  return `${shared ? '_shared' : ''}('${advisoryLockId(key)}')`;
}

function each(lockFunction: string, locks: readonly string[]): string[] {
  return locks.map((lock) => lockFunction + lock);
}

/** The server ends a transaction that stays silent for a lease, which frees the guards of a frozen holder. */
function limitSilence(leaseMs: number): string {
  return `set_config('idle_in_transaction_session_timeout', '${leaseMs}', true)`;
}

export function silenceLimit(leaseMs: number): string {
  return `SET LOCAL idle_in_transaction_session_timeout = ${leaseMs}`;
}

export function start({ isolation, readOnly }: BeginRequest, alreadyOpen: boolean): string[] {
  const modes = `${isolation ? ` ISOLATION LEVEL ${isolation}` : ''}${readOnly ? ' READ ONLY' : ''}`;
  if (!alreadyOpen) return [`START TRANSACTION${modes}`];
  return modes ? [`SET TRANSACTION${modes}`] : [];
}

// A cast, an operator or a subquery each add much to the time that the server takes over these two.

/** Gives one row, with the `isolation`, or none if a key is taken. */
export function tryGuards({ locks, leaseMs }: LockRequest, holder: 'transaction' | 'session'): string {
  const attempts = each(holder === 'session' ? 'pg_try_advisory_lock' : 'pg_try_advisory_xact_lock', locks);
  return `SELECT ${ISOLATION}, ${limitSilence(leaseMs)} WHERE ${attempts.join(' AND ')}`;
}

/** Gives one row, with the `isolation` and the index of the first key that was free, if any, as `taken`. */
export function tryAnyGuard(keys: readonly string[], leaseMs: number): string {
  const locks = keys.map((key) => lockOf(key, false));
  const attempts = each('pg_try_advisory_xact_lock', locks).map((attempt, index) => `WHEN ${attempt} THEN ${index}`);
  return `SELECT ${ISOLATION}, ${limitSilence(leaseMs)}, CASE ${attempts.join(' ')} END AS taken`;
}

/** Gives the row of `tryGuards` for one key, having waited for it. `format` runs its arguments in order, and returns the first. */
export function awaitGuard({ locks, leaseMs, waitMs }: LockRequest): string {
  const [lock] = each('pg_advisory_xact_lock', locks);
  const previous = `format('%s', current_setting('lock_timeout'), set_config('lock_timeout', '${waitMs}', true), ${lock})`;
  return `SELECT ${ISOLATION}, ${limitSilence(leaseMs)}, set_config('lock_timeout', ${previous}, true)`;
}

export function waitForGuards({ locks, waitMs, leaseMs }: LockRequest): string[] {
  // A lock_timeout of 0 waits for ever, and each key gets the whole of it.
  const limits = [`SET LOCAL lock_timeout = ${Math.max(1, waitMs)}`];
  if (locks.length > 1) limits.push(`SET LOCAL statement_timeout = ${waitMs + 250}`);
  // Where each statement is a message of its own, a waiter that has frozen sends none after this one.
  return [...limits, silenceLimit(leaseMs), `SELECT ${each('pg_advisory_xact_lock', locks).join(', ')}`];
}

/** For guards that the transaction holds. */
export function lockSession(locks: readonly string[]): string[] {
  return select(locks, 'pg_advisory_lock');
}

export function unlockSession(locks: readonly string[]): string[] {
  return select(locks, 'pg_advisory_unlock');
}

/** Turns session locks into the transaction's, with no gap. */
export function moveToTransaction(locks: readonly string[]): string[] {
  return select(locks, 'pg_advisory_xact_lock', 'pg_advisory_unlock');
}

function select(locks: readonly string[], ...lockFunctions: string[]): string[] {
  return Array.from({ length: Math.ceil(locks.length / KEYS_IN_A_SELECT) }, (_, index) => {
    const some = locks.slice(index * KEYS_IN_A_SELECT, (index + 1) * KEYS_IN_A_SELECT);
    return `SELECT ${lockFunctions.flatMap((name) => each(name, some)).join(', ')}`;
  });
}
