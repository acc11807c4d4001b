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
export const BACKEND = 'SELECT pg_backend_pid() AS pid';

function each(lockFunction: string, keys: readonly string[]): string[] {
  return keys.map((key) => `${lockFunction}('${advisoryLockId(key)}')`);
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
export function tryGuards({ keys, leaseMs }: GuardRequest, holder: 'transaction' | 'session'): string {
  const attempts = each(holder === 'session' ? 'pg_try_advisory_lock' : 'pg_try_advisory_xact_lock', keys);
  return `SELECT ${ISOLATION}, ${limitSilence(leaseMs)} WHERE ${attempts.join(' AND ')}`;
}

/** Gives the same row for one key, having waited for it. `format` runs its arguments in order, and returns the first. */
export function awaitGuard({ keys, leaseMs, waitMs }: GuardRequest): string {
  const [lock] = each('pg_advisory_xact_lock', keys);
  const previous = `format('%s', current_setting('lock_timeout'), set_config('lock_timeout', '${waitMs}', true), ${lock})`;
  return `SELECT ${ISOLATION}, ${limitSilence(leaseMs)}, set_config('lock_timeout', ${previous}, true)`;
}

export function waitForGuards({ keys, waitMs }: GuardRequest): string[] {
  // A lock_timeout of 0 waits for ever, and each key gets the whole of it.
  const limits = [`SET LOCAL lock_timeout = ${Math.max(1, waitMs)}`];
  if (keys.length > 1) limits.push(`SET LOCAL statement_timeout = ${waitMs + 250}`);
  return [...limits, `SELECT ${each('pg_advisory_xact_lock', keys).join(', ')}`];
}

/** For guards that the transaction holds. */
export function lockSession(keys: readonly string[]): string[] {
  return select(keys, 'pg_advisory_lock');
}

export function unlockSession(keys: readonly string[]): string[] {
  return select(keys, 'pg_advisory_unlock');
}

/** Turns session locks into the transaction's, with no gap. */
export function moveToTransaction(keys: readonly string[]): string[] {
  return select(keys, 'pg_advisory_xact_lock', 'pg_advisory_unlock');
}

function select(keys: readonly string[], ...lockFunctions: string[]): string[] {
  return Array.from({ length: Math.ceil(keys.length / KEYS_IN_A_SELECT) }, (_, index) => {
    const some = keys.slice(index * KEYS_IN_A_SELECT, (index + 1) * KEYS_IN_A_SELECT);
    return `SELECT ${lockFunctions.flatMap((name) => each(name, some)).join(', ')}`;
  });
}
