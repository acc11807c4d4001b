import { keepsSnapshot, type Isolation } from '../contracts/control';
import type { Wait } from '../support/promises';
import { warnOfIdleLimit } from './idle-limit';
import type { SqlChannel, SqlResult } from './sql-channel';

const IDLE_LIMIT = 'idle_in_transaction_session_timeout';
const UNIT_MS: Record<string, number> = { ms: 1, s: 1000, min: 60_000, h: 3_600_000, d: 86_400_000 };

/** What the transactions of one pool have learned. No guarantee rests on it. */
export interface PostgresHints {
  /** The schema in which each table of results was first found. */
  schemas?: WeakMap<object, string>;
  defaultIsolation?: Isolation;
  idleLimitMs?: number;
  behindPooler?: boolean;
  warnedOfIdleLimit?: boolean;
}

export function toIsolation(setting: unknown): Isolation {
  return String(setting).toUpperCase() as Isolation;
}

/** Of the open transaction, on a connection that has no channel. */
export async function askIfKeepsSnapshot(ask: (sql: string) => PromiseLike<SqlResult['rows']>): Promise<boolean> {
  const [row] = await ask('SHOW transaction_isolation');
  return keepsSnapshot(toIsolation(row?.transaction_isolation));
}

export async function showIsolation(sql: SqlChannel, setting: string): Promise<Isolation> {
  return toIsolation(await show(sql, setting));
}

/** Call it before a guard is taken. Only the first guard of a pool has anything to wait for. */
export function checkIdleLimit(sql: SqlChannel, hints: PostgresHints, leaseMs: number): Wait {
  if (hints.idleLimitMs !== undefined) return void warnOfIdleLimit(hints, IDLE_LIMIT, hints.idleLimitMs, leaseMs);
  return show(sql, IDLE_LIMIT).then((limit) => {
    hints.idleLimitMs = parseInt(limit, 10) * (UNIT_MS[limit.replace(/\d+/, '')] ?? 1);
    warnOfIdleLimit(hints, IDLE_LIMIT, hints.idleLimitMs, leaseMs);
  });
}

/** Unlike a SELECT, SHOW takes no snapshot. */
async function show(sql: SqlChannel, setting: string): Promise<string> {
  return String((await sql.run([`SHOW ${setting}`])).rows[0]?.[setting]);
}
