import type { Dialect } from '../backends/backend';

/** SQL about the server's sessions. `own` gives one row, with `id`. */
export function sessionSql(dialect: Dialect) {
  if (dialect === 'postgres') {
    return {
      own: 'SELECT pg_backend_pid() AS id',
      kill: (id: unknown) => `SELECT pg_terminate_backend(${id})`,
      sleep: (seconds: number) => `SELECT 1 AS slept FROM pg_sleep(${seconds})`,
    };
  }
  return {
    own: 'SELECT CONNECTION_ID() AS id',
    kill: (id: unknown) => `KILL ${id}`,
    sleep: (seconds: number) => `SELECT SLEEP(${seconds}) AS slept`,
  };
}
