/** `write` in a transaction, and `block` on another session, make that transaction's COMMIT wait on the server. */
export const BLOCKED_COMMIT = {
  postgres: {
    prepare: [
      'CREATE TABLE IF NOT EXISTS referred (id int PRIMARY KEY)',
      'INSERT INTO referred VALUES (1) ON CONFLICT DO NOTHING',
      'CREATE TABLE IF NOT EXISTS referring (id int REFERENCES referred DEFERRABLE INITIALLY DEFERRED)',
    ],
    write: 'INSERT INTO referring VALUES (1)',
    block: ['BEGIN', 'SELECT id FROM referred FOR UPDATE'],
    unblock: 'COMMIT',
    commitWaits: "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'transactionid' AND query LIKE 'COMMIT%'",
    slow: 'SELECT 1 AS one FROM pg_sleep(20)',
  },
  mariadb: {
    prepare: [],
    write: 'SELECT 1',
    block: ['BACKUP STAGE START', 'BACKUP STAGE BLOCK_COMMIT'],
    unblock: 'BACKUP STAGE END',
    commitWaits: "SELECT count(*) FROM information_schema.processlist WHERE info = 'COMMIT' AND state LIKE 'Waiting%'",
    slow: 'SELECT SLEEP(20)',
  },
};
