import type { Fault } from '../contracts/control';
import { errorChain, isSocketFailure } from '../support/error-chain';

export const NO_TRANSACTION = '25P01';
export const ABORTED = '25P02';
export const LOCK_TIMEOUT = '55P03';
export const CANCELLED = '57014';
export const DEADLOCK = '40P01';
const IDLE_TOO_LONG = '25P03';
const SERIALIZATION_FAILURE = '40001';
const DRIVER_MESSAGES = /^(Connection terminated|Client (has encountered a connection error|was closed))/;

export function isPostgresConflict(code: string | undefined): boolean {
  return code === DEADLOCK || code === SERIALIZATION_FAILURE;
}

export function classify(error: unknown, code: string | undefined): Fault {
  if (code === undefined) return isSocketFailure(error, DRIVER_MESSAGES) ? 'disconnected' : 'other';
  if (code === IDLE_TOO_LONG) return 'evicted';
  if (code === ABORTED) return 'aborted';
  return /^(57P|0800)/.test(code) || (code === '08P01' && isFatal(error)) ? 'disconnected' : 'refused';
}

/** PgBouncer reports a lost server as a protocol violation, which is otherwise a wrong count of parameters. */
function isFatal(error: unknown): boolean {
  return errorChain(error).some(({ severity }) => severity === 'FATAL');
}
