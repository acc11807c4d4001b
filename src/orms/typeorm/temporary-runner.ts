// TypeORM makes these runners for one operation. A user's own runner may rely on the state of its session.
import type { DataSource, QueryRunner, ReplicationMode } from 'typeorm';
import type { Source } from './driver';
import { asRunner, type Runner } from './runner';

const temporary = new WeakSet<Runner>();

/** Its statements may run on any connection. */
export function temporaryRunner(dataSource: DataSource, mode: ReplicationMode = 'master'): QueryRunner {
  return asTemporary(dataSource.createQueryRunner(mode));
}

export function asTemporary(runner: QueryRunner): QueryRunner {
  temporary.add(asRunner(runner));
  return runner;
}

export function isTemporary(runner: Runner): boolean {
  return temporary.has(runner);
}

/** On SQLite, the runner of every operation is the user's own too. */
export function isPooled(runner: Runner, { driver }: Source): boolean {
  return temporary.has(runner) && !driver.singleConnection;
}
