import type { TransactionControl } from '../../contracts/control';
import type { DatabaseHost } from '../../contracts/host';
import { PropagationError, StaleSnapshotError } from '../../errors';
import type { Runner } from './runner';

const READS_REPLICA =
  'This query runner was created for a replica before the lock, so it may not see what the last holder wrote. ' +
  'Create it inside the locked method, or set allowStaleSnapshot.';
const GUARDS_REPLICA =
  "This transaction runs on a replica, where a key keeps nobody out. Begin it on createQueryRunner('master').";

const keepsSnapshot = (): Promise<never> => Promise.reject(new StaleSnapshotError(READS_REPLICA));

export function isReplica(runner: Runner): boolean {
  return runner.getReplicationMode() === 'slave' && Boolean(runner.connection.driver.isReplicated);
}

/** For a read under a lock. A replica is like a snapshot of any age. */
export function refuseReplica(runner: Runner, host: DatabaseHost): Promise<void> | undefined {
  return isReplica(runner) ? host.foreignRead({ snapshotAt: -Infinity, keepsSnapshot }) : undefined;
}

/** The same for a transaction on a replica that calls may join. It can take no guard either. */
export function refuseLocksOn(control: TransactionControl): void {
  Object.assign(control, { keepsSnapshot, guard: () => Promise.reject(new PropagationError(GUARDS_REPLICA)) });
}
