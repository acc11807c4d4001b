import { isMysqlConflict } from '../../sql/mysql-errors';
import { isConnectionGone, isConstraintViolation, isWriteConflict, originalCode } from './error-codes';

/** Trouble of the server, a pooler or the way to them. A deferred trigger may raise any other SQLSTATE. */
const UNPROVEN_SQLSTATE = /^(08|28|3D|40003|53|57|58|F0|XX)/;

/** Whether the error of a COMMIT proves that nothing was stored. */
export function provesRollback(provider: string, error: unknown): boolean {
  if (isConnectionGone(error)) return false;
  if (isWriteConflict(error) || isConstraintViolation(error)) return true;
  const code = originalCode(error);
  if (code === undefined) return false;
  if (provider === 'postgresql' || provider === 'cockroachdb') return !UNPROVEN_SQLSTATE.test(code);
  return provider === 'mysql' ? isMysqlConflict(code) : code.startsWith('SQLITE_CONSTRAINT');
}
