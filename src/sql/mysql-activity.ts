// What MySQL and MariaDB tell of their sessions.
import { channelOutside } from './ask';
import { waitsBehind } from './lock-waits';
import type { SqlChannel } from './sql-channel';

const findWaits = (table: string, id: string): string =>
  'SELECT CONNECTION_ID() AS pid, w.trx_mysql_thread_id AS waiter, b.trx_mysql_thread_id AS blocker ' +
  `FROM ${table} JOIN information_schema.innodb_trx w ON w.trx_id = requesting_${id} ` +
  `JOIN information_schema.innodb_trx b ON b.trx_id = blocking_${id}`;
const MARIADB_WAITS = findWaits('information_schema.innodb_lock_waits', 'trx_id');
const MYSQL_WAITS = findWaits('performance_schema.data_lock_waits', 'engine_transaction_id');

/** Rejects for a user without the PROCESS privilege, and then `innodb_lock_wait_timeout` ends the wait. */
export async function isBlocking(sql: SqlChannel, waiter: number | undefined, from?: 'outside'): Promise<boolean> {
  const channel = from ? channelOutside(sql) : sql;
  const { rows } = await channel.run([MARIADB_WAITS]).catch(() => channel.run([MYSQL_WAITS]));
  return waitsBehind([from ? sql.sessionId : rows[0]?.pid], rows).some((row) => Number(row.waiter) === waiter);
}

/** A user needs no privilege to see its own sessions. */
export async function hasEnded(sql: SqlChannel, sessionId: string, done: AbortSignal): Promise<boolean> {
  const question = `SELECT id FROM information_schema.processlist WHERE id = ${Number(sessionId)}`;
  return (await sql.askOutside?.(question, done))?.rows.length === 0;
}
