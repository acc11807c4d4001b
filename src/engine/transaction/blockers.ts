// A child may wait for a row of a transaction that waits for the child. The server sees no cycle in that.
import type { TransactionControl } from '../../contracts/control';
import type { Database } from '../../contracts/database';
import { isSameDatabase } from '../../locks/guard';
import type { Context } from '../context';
import type { Transaction } from './transaction';

/** A statement that has gone unanswered. */
export interface StuckStatement {
  /** That of its session. */
  readonly control: TransactionControl;
  readonly since: number;
  /** The earliest that its transaction can have begun. Without it, no session behind a pooler is taken for its. */
  readonly begunAt?: number;
}

/** The chain's open transactions in the database. */
export function possibleBlockers(context: Context | undefined, database: Database): Transaction[] {
  const open = new Set(context?.transactions().map(({ transaction }) => transaction));
  return [...open].filter((transaction) => isSameDatabase(transaction.database, database));
}

/** A holder that has sent a statement within `waitMs` is not waiting for the other. Never rejects. */
export async function isBlockedBy(
  holders: readonly Transaction[],
  stuck: StuckStatement,
  waitMs: number,
): Promise<boolean> {
  const idle = holders.filter(({ touched, state, session }) => touched && state === 'open' && session.idleMs >= waitMs);
  return (await Promise.all(idle.map((holder) => blocks(holder, stuck).catch(() => false)))).includes(true);
}

async function blocks({ session, control, connection }: Transaction, stuck: StuckStatement): Promise<unknown> {
  const now = performance.now();
  const ask = async (from?: 'outside'): Promise<boolean | undefined> =>
    control.blocks?.(stuck.control, now - stuck.since, now - (stuck.begunAt ?? Infinity), from);
  if (connection.streaming) return ask('outside');
  return !session.mutex.locked && session.mutex.run(() => session.send(ask));
}

export const JOIN_OR_DEFER =
  "Do this work in the same transaction, with propagation 'REQUIRED' or 'NESTED', or after it, in afterCommit().";
