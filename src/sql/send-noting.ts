import type { TransactionControl } from '../contracts/control';
import { setsIsolation } from './statement-text';

/** Sends the user's SQL, having told the control if it sets an isolation level or a savepoint. Call it in the statement's turn. */
export function sendNoting<T>(control: TransactionControl, sql: string, send: () => Promise<T>): Promise<T> {
  if (/savepoint/i.test(sql)) control.beforeSavepointIsSet?.();
  return control.beforeIsolationIsSet && setsIsolation(sql) ? control.beforeIsolationIsSet().then(send) : send();
}
