// What PostgreSQL tells of its sessions. Behind a pooler, the driver does not know their true numbers.
import { setTimeout as sleep } from 'node:timers/promises';
import { ASK_AGAIN_MS, ASK_FOR_MS, ROLLBACK_MS } from '../support/limits';
import { ignore, settlesWithin } from '../support/promises';
import { askingOutside } from './ask';
import { advisoryLockId } from './key-hash';
import { waitsBehind } from './lock-waits';
import { ABORTED } from './postgres-errors';
import { OPEN_WAIT, UNDO_WAIT } from './postgres-sql';
import type { OutsideResult, SqlChannel, SqlResult } from './sql-channel';

/** A transaction would otherwise go on seeing the sessions as they first were. */
const REFRESH = 'SELECT 1 WHERE pg_stat_clear_snapshot() IS NULL';
const WAITS =
  'SELECT pg_backend_pid() AS pid, w.pid AS waiter, b.pid AS blocker, b.state, ' +
  '(extract(epoch FROM clock_timestamp() - w.xact_start) * 1000)::float8 AS age_ms ' +
  'FROM pg_stat_activity w, unnest(pg_blocking_pids(w.pid)) AS blocker JOIN pg_stat_activity b ON b.pid = blocker ' +
  'WHERE w.pid IN (SELECT pid FROM pg_locks WHERE NOT granted)';
const IDLE_AFTER_ERROR = 'idle in transaction (aborted)';

/** The server's clock and this process's are read a round trip apart. */
const AGE_SLACK_MS = 100;

/** An advisory lock's number, from its row in pg_locks. */
export const LOCK_ID = '(classid::int8 << 32 | objid::int8)';
export const IS_GUARD =
  "locktype = 'advisory' AND objsubid = 1 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";

function holdersOf(key: string): string {
  return `(SELECT pid FROM pg_locks WHERE granted AND ${IS_GUARD} AND ${LOCK_ID} = '${advisoryLockId(key)}')`;
}

function findHolders(key: string): string {
  return `SELECT pg_backend_pid() AS pid, ARRAY${holdersOf(key)}::text AS holders WHERE NOT pg_is_in_recovery()`;
}

export function findRunning(sessionId = 0, guardKey?: string): string {
  const session = `SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND pid = ${sessionId}`;
  if (guardKey === undefined) return `${session} AND state = 'active'`;
  // The state is hidden from another role, and without track_activities. The guard alone must do then.
  return `${session} AND coalesce(state, 'disabled') IN ('active', 'disabled') AND pid IN ${holdersOf(guardKey)}`;
}

/** Ends the session if it has the first of the locks, which are written as in `LockRequest`. Never rejects. */
export async function endHolder(sql: SqlChannel, sessionId: number, [lock = '']: readonly string[]): Promise<void> {
  const isLock = `${IS_GUARD} AND ${LOCK_ID} = ${lock.slice(lock.indexOf('('))}`;
  // A driver that hides its sessions may have no pooler. It then unlocks this one, and the next holder may get it.
  const isLeftOver = sql.sessionId === undefined ? "state = 'idle' OR pid = pg_backend_pid()" : 'true';
  const end =
    `SELECT CASE WHEN ${isLeftOver} THEN pg_terminate_backend(pid) END AS ended ` +
    `FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE pid = ${sessionId} AND granted AND ${isLock}`;
  // The pooler may have no session to spare, or give that very one.
  for (let pauseMs = ASK_AGAIN_MS; pauseMs < ASK_FOR_MS; pauseMs *= 2) {
    await sleep(pauseMs);
    const answer = await askingOutside(sql)(end).catch(ignore);
    if (answer?.rows.every(({ ended }) => ended)) return;
  }
}

export function isDirect({ rows, sessionId }: OutsideResult): boolean {
  return Number(rows[0]?.pid) === sessionId;
}

/** See `TransactionControl.sessionEnded`. */
export async function hasLostGuard(
  sql: SqlChannel,
  key: string,
  done: AbortSignal,
  backend?: number,
): Promise<boolean> {
  const answer = await sql.askOutside?.(findHolders(key), done);
  if (!answer?.rows[0]) return false;
  const holders = String(answer.rows[0].holders).match(/\d+/g)?.map(Number) ?? [];
  const own = backend ?? (isDirect(answer) ? sql.sessionId : undefined);
  return own === undefined ? holders.length === 0 : !holders.includes(own);
}

/** See `TransactionControl.blocks`. */
export async function isBlocking(
  sql: SqlChannel,
  waiter: number | undefined,
  minAgeMs: number,
  maxAgeMs: number,
  from?: 'outside',
): Promise<boolean> {
  const askedAt = performance.now();
  const own = from ? undefined : await askInside(sql);
  const answer = own ?? (await askOutside(sql));
  const { rows } = answer;
  if (isDirect(answer)) return waitsBehind([sql.sessionId], rows).some((row) => Number(row.waiter) === waiter);
  if (from) return false;
  const aborted = rows.filter(({ state }) => state === IDLE_AFTER_ERROR).map(({ blocker }) => blocker);
  const oldestMs = maxAgeMs + performance.now() - askedAt + AGE_SLACK_MS;
  const ages = waitsBehind(own ? [rows[0]?.pid] : aborted, rows).map((row) => Number(row.age_ms));
  return ages.some((ageMs) => ageMs >= minAgeMs - AGE_SLACK_MS && ageMs <= oldestMs);
}

/** Leaves the transaction as it was, even if the question fails. */
export async function askInSavepoint(sql: SqlChannel, question: string): Promise<SqlResult> {
  try {
    return await sql.run([OPEN_WAIT, REFRESH, question, ...UNDO_WAIT]);
  } catch (error) {
    if (sql.codeOf(error) !== ABORTED) await sql.run(UNDO_WAIT);
    throw error;
  }
}

/** After a failed statement a transaction answers nothing, and keeps the rows that it locked before its savepoint. */
function askInside(sql: SqlChannel): Promise<OutsideResult | undefined> {
  return askInSavepoint(sql, WAITS).then(
    ({ rows }) => ({ rows, sessionId: sql.sessionId }),
    (error: unknown) => (sql.codeOf(error) === ABORTED ? undefined : Promise.reject(error)),
  );
}

async function askOutside(sql: SqlChannel): Promise<OutsideResult> {
  const done = new AbortController();
  const answer = Promise.resolve(sql.askOutside?.(WAITS, done.signal));
  const answered = await settlesWithin(answer, ROLLBACK_MS);
  done.abort();
  return (answered ? await answer : undefined) ?? { rows: [] };
}
