import type { DatabaseHost } from '../../contracts/database';
import { StaleSnapshotError } from '../../errors';
import type { Runner } from './runner';

const READS_REPLICA =
  'This query runner was created for a replica before the lock, so it may not see what the last holder wrote. ' +
  'Create it inside the locked method, or set allowStaleSnapshot.';

/** For a read under a lock. A replica is like a snapshot of any age. */
export function refuseReplica(runner: Runner, host: DatabaseHost): Promise<void> | undefined {
  if (runner.getReplicationMode() !== 'slave' || !runner.connection.driver.isReplicated) return undefined;
  const keepsSnapshot = (): Promise<never> => Promise.reject(new StaleSnapshotError(READS_REPLICA));
  return host.foreignRead({ snapshotAt: -Infinity, keepsSnapshot });
}
