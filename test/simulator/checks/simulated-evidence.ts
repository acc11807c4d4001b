import type { Server } from '../database/server';
import { LARGE_POOL } from '../programs/program';
import type { Evidence } from './evidence';

/** The simulated servers know exactly what was stored, and when each key was taken away. */
export function simulatedEvidence({ world, commits }: Server): Evidence {
  const { losses, program, troubled } = world;
  return {
    troubled,
    smallPool: program.poolSize < LARGE_POOL,
    isStored: ({ id }) => commits.has(id),
    leaseFailed(unguarded, other) {
      if (unguarded.process === other.process) return false;
      // A guarded rival rightly goes on without its lease, and a lock with no guard does not meet it.
      const rivalGuarded = other.transaction !== undefined || other.covered.some(({ transaction }) => transaction);
      const rivalLost = losses.some(
        (loss) => loss.key === other.row && loss.process === other.process && loss.cause === 'lease ended',
      );
      return !program.store || (rivalLost && rivalGuarded);
    },
    committedAfterLoss({ id, process }, { key, call }) {
      const { sentAt = 0, at = 0 } = commits.get(id) ?? {};
      return losses.some(
        (loss) =>
          loss.cause === 'session ended' &&
          loss.key === key &&
          loss.process === process &&
          loss.at > call.startedMs! &&
          loss.at < at &&
          loss.knownAt < sentAt,
      );
    },
    slippedThrough({ id, row, process, transaction }, guarded) {
      const commit = commits.get(id);
      if (!commit) return false;
      // A transaction's guard stands in for the lease from its start, so that is the lease's last check.
      const leaseCheckedAt = transaction?.owner.startedMs ?? commit.sentAt;
      return losses.some(
        (loss) =>
          loss.key === row &&
          loss.process === process &&
          (loss.cause === 'lease ended'
            ? !guarded
            : loss.cause === 'session ended' && loss.session !== commit.session) &&
          loss.at <= commit.at &&
          loss.knownAt >= (loss.cause === 'lease ended' ? leaseCheckedAt : commit.sentAt),
      );
    },
  };
}
