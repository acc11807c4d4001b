// No statement here may have an empty string, which MariaDB reads as NULL under sql_mode EMPTY_STRING_IS_NULL.
import type { BeginRequest, GuardRequest } from '../contracts/control';
import { keyDigest } from './key-hash';

/** Remembered, so that a `USE` in the method cannot change the names between taking and releasing. */
const DATABASE = '@locked_transactional_database';
const WAIT_TIMEOUT = '@locked_transactional_wait_timeout';
/** The largest `wait_timeout` that every platform takes. */
const MAX_SILENCE_SECONDS = 2_147_483;
/** MariaDB's. Inside a transaction, one that is not 0 takes the place of `wait_timeout`. */
export const IDLE_LIMITS = [
  'idle_transaction_timeout',
  'idle_readonly_transaction_timeout',
  'idle_write_transaction_timeout',
];
const READ_IDLE_LIMITS = `/*M!100300 , CONCAT_WS(',', @@${IDLE_LIMITS.join(', @@')}) AS idle_limits */`;

/** The end of a UUID names the machine, which a container's host name may not. */
const IDENTITY = "CONCAT_WS(':', @@hostname, @@port, @@server_id, RIGHT(UUID(), 12), DATABASE()) AS identity";
export const READ_SETTINGS = `SELECT ${IDENTITY}, @@innodb_rollback_on_timeout + 0 AS rolls_back, DATABASE() AS db`;
/** MySQL 8 knows only the first name, and MariaDB 10 only the second. */
export const READ_ISOLATION = "SHOW SESSION VARIABLES WHERE Variable_name IN ('transaction_isolation', 'tx_isolation')";

/** Outside a transaction, a savepoint is gone at once. */
export const PROVE_OPEN = ['SAVEPOINT locked_transactional_open', 'RELEASE SAVEPOINT locked_transactional_open'];

/** Part of the format. Named locks are server-wide and 64 characters at most, so the database is hashed in. */
function lockName(key: string, database: string): string {
  return nameOfDigest(guardName(key), database);
}

function nameOfDigest(digest: string, database: string): string {
  return `SHA2(CONCAT(IFNULL(${database}, SPACE(0)), ':', '${digest}'), 256)`;
}

/** The key's digest, by which notes name its guard. */
export function guardName(key: string): string {
  return keyDigest(key).toString('hex');
}

/** The session that holds the guard, as an SQL expression. */
export function holderOfGuard(guard: string): string {
  return `IS_USED_LOCK(${nameOfDigest(guard, 'DATABASE()')})`;
}

/** A name as an SQL expression, which no sql_mode reads differently. */
export function nameLiteral(name: string): string {
  return `_utf8mb4 x'${Buffer.from(name).toString('hex')}'`;
}

/** The server ends a session that stays silent for a lease, which frees the guards of a frozen holder. */
function silence(leaseMs: number): string {
  return `SESSION wait_timeout = ${Math.min(Math.ceil(leaseMs / 1000), MAX_SILENCE_SECONDS)}`;
}

export function start({ isolation, readOnly }: BeginRequest, alreadyOpen: boolean): string[] {
  if (alreadyOpen && !isolation && !readOnly) return [];
  // The level of an open transaction cannot be changed.
  const level = isolation ? [...(alreadyOpen ? ['ROLLBACK'] : []), `SET TRANSACTION ISOLATION LEVEL ${isolation}`] : [];
  return [...level, readOnly ? 'START TRANSACTION READ ONLY' : 'START TRANSACTION'];
}

export function limitSilence(leaseMs: number, first: boolean): string {
  const remember = `${DATABASE} = DATABASE(), ${WAIT_TIMEOUT} = @@SESSION.wait_timeout, `;
  return `SET ${first ? remember : ''}${silence(leaseMs)}`;
}

/** Gives one row. Its `held` is 0 if a key is taken, and the keys before that one are then still locked. */
export function takeGuards({ keys, waitMs }: GuardRequest, database = DATABASE): string {
  // MariaDB takes fractions of a second, and only it reads /*M! */. MySQL takes whole ones, and obeys the hint.
  const hint = waitMs > 0 ? `/*+ MAX_EXECUTION_TIME(${waitMs}) */ ` : '';
  const spent = keys.length > 1 ? ' - TIMESTAMPDIFF(MICROSECOND, NOW(6), SYSDATE(6)) / 1e6' : '';
  const timeout = waitMs > 0 ? `${Math.ceil(waitMs / 1000)} /*M! * 0 + GREATEST(0, ${waitMs / 1000}${spent}) */` : '0';
  const misses = keys.map((key) => `WHEN IFNULL(GET_LOCK(${lockName(key, database)}, ${timeout}), 0) = 0 THEN 0`);
  const session = `CONNECTION_ID() AS session_id, ${DATABASE} AS db ${READ_IDLE_LIMITS}`;
  return `SELECT ${hint}CASE ${misses.join(' ')} ELSE 1 END AS held, ${session}`;
}

/** The assignments of a SET. */
export function idleLimits(seconds: readonly number[]): string {
  return IDLE_LIMITS.map((name, index) => `SESSION ${name} = ${seconds[index] ?? 0}`).join(', ');
}

export function findRunning(sessionId = 0, guardKey?: string): string {
  const hasGuard = guardKey === undefined ? '' : ` AND id = ${holderOfGuard(guardName(guardKey))}`;
  return `SELECT id FROM information_schema.processlist WHERE id = ${sessionId} AND command <> 'Sleep'${hasGuard}`;
}

/** For another session than the holder's. */
export function findHolder(key: string): string {
  return `SELECT ${holderOfGuard(guardName(key))} AS session_id`;
}

/** Releasing a name that the session does not hold does nothing. With no lease left, the session is as it was found. */
export function releaseGuards(keys: readonly string[], leaseMs: number | undefined, alsoIn?: string): string {
  const databases = alsoIn === undefined ? [DATABASE] : [DATABASE, alsoIn];
  const released = databases.flatMap((name) => keys.map((key) => `RELEASE_LOCK(${lockName(key, name)})`)).join(', ');
  const limit = leaseMs === undefined ? `SESSION wait_timeout = CAST(${WAIT_TIMEOUT} AS UNSIGNED)` : silence(leaseMs);
  return `SET @locked_transactional_released = CONCAT_WS(',', ${released}), ${limit}`;
}
