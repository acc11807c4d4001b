import type { Server } from '../database/server';
import { LARGE_POOL } from '../programs/generate';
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
        (loss) => loss.key === other.row && loss.process === other.process && !loss.session,
      );
      return !program.store || (rivalLost && rivalGuarded);
    },
    slippedThrough({ id, row, process }, guarded) {
      const commit = commits.get(id);
      if (!commit) return false;
      return losses.some(
        (loss) =>
          loss.key === row &&
          loss.process === process &&
          (loss.session === undefined ? !guarded : loss.session !== commit.session) &&
          loss.at <= commit.at &&
          loss.knownAt >= commit.sentAt,
      );
    },
  };
}
