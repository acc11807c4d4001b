import type { DataSource, QueryRunner, ReplicationMode } from 'typeorm';
import { asRunner, type Runner } from './runner';

/** Those that TypeORM makes for one operation. A user's own runner may rely on the state of its session. */
const temporary = new WeakSet<Runner>();

/** A runner for one operation, whose statements may run on any connection. */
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
