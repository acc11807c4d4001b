import type { Fault } from '../contracts/control';
import { isSocketFailure } from '../support/error-chain';

const DEADLOCK = '1213';
const NAMED_LOCK_DEADLOCK = '3058';
/** MariaDB's serialization failure, under innodb_snapshot_isolation. */
const RECORD_CHANGED = '1020';
/** Group Replication's serialization failure, at COMMIT. */
const CERTIFICATION_FAILED = '3101';
const LOCK_TABLE_FULL = '1206';
const LOCK_WAIT_TIMEOUT = '1205';
const READ_ONLY = '1290';
const DUPLICATE_KEY = '1062';
/** The transaction has touched an Aria table. */
export const NO_SAVEPOINTS = '1178';
export const NO_SUCH_SAVEPOINT = '1305';
export const LEVEL_IN_TRANSACTION = '1568';
export const INTERRUPTED = '1317';
const STATEMENT_TIMEOUTS = ['3024', '1969'];
const IDLE_TOO_LONG = '4031';
/** Shutdown, network errors, and a killed session. */
const SESSION_ENDED = /^(1053|115[2-9]|116[01]|1927|2006|2013|3169)$/;
const NEVER_SENT = /^(Can't add new command when connection is in closed state|Cannot enqueue \w+ after)/;
const DRIVER_MESSAGES =
  /Connection lost: The server closed|socket has unexpectedly been closed|connection (is in )?closed|in closed state|socket has been ended/i;

/** Whether the error number is that of a deadlock or a serialization failure. */
export function isMysqlConflict(code: string | undefined): boolean {
  return code === DEADLOCK || code === NAMED_LOCK_DEADLOCK || code === RECORD_CHANGED || code === CERTIFICATION_FAILED;
}

/** These come before anything is written. Others, as from the binary log or a proxy, can follow a stored COMMIT. */
export function provesRollback(code: string | undefined): boolean {
  return isMysqlConflict(code) || code === LOCK_WAIT_TIMEOUT || code === READ_ONLY;
}

/** MariaDB reports some deadlocks under other numbers, and a driver's timeout or a subscriber can hide any error. */
export function mayHideRollback(fault: Fault, code: string | undefined): boolean {
  return fault === 'other' || (fault === 'refused' && code !== DUPLICATE_KEY);
}

/** What an error of GET_LOCK means. Neither server rolls the transaction back for one of these. */
export function explainWait(code: string | undefined): 'busy' | 'deadlock' | undefined {
  if (code === DEADLOCK || code === NAMED_LOCK_DEADLOCK) return 'deadlock';
  return code === INTERRUPTED || STATEMENT_TIMEOUTS.includes(code ?? '') ? 'busy' : undefined;
}

export function classify(error: unknown, code: string | undefined, rollsBackOnTimeout: boolean): Fault {
  if (code === undefined) {
    if (error instanceof Error && NEVER_SENT.test(error.message)) return 'evicted';
    return isSocketFailure(error, DRIVER_MESSAGES) ? 'disconnected' : 'other';
  }
  if (code === IDLE_TOO_LONG) return 'evicted';
  if (SESSION_ENDED.test(code)) return 'disconnected';
  if (code === LOCK_WAIT_TIMEOUT) return rollsBackOnTimeout ? 'rolled-back' : 'refused';
  return code === DEADLOCK || code === RECORD_CHANGED || code === LOCK_TABLE_FULL ? 'rolled-back' : 'refused';
}
