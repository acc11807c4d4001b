import type { Server } from '../database/server';
import type { Holder, Statement } from '../programs/history';
import { LARGE_POOL, LEASE_MS, parseKey } from '../programs/program';
import type { Loss } from '../world/world';
import { fateOf } from './answers';
import type { Evidence } from './evidence';

/** Otherwise other sessions of its process may have the key as well. */
const isExclusive = ({ key, shared }: Holder): boolean => !shared && !parseKey(key).permits;

/** The simulated servers know exactly what was stored, and when each key was taken away. */
export function simulatedEvidence({ world, commits }: Server): Evidence {
  const { losses, program, troubled } = world;
  const isEvicted = (key: string): boolean =>
    program.faults.some((fault) => fault.kind === 'evict' && fault.key === key);
  const mayHaveLandedLate = (write: Statement): boolean =>
    (program.driverTimeoutMs !== undefined || program.faults.some(({ kind }) => kind === 'delay COMMIT')) &&
    fateOf(write) === 'unknown';
  function slippedThrough({ id, process, transaction }: Statement, key: string, guarded: boolean): boolean {
    const commit = commits.get(id);
    if (!commit) return false;
    const isInTheGap = ({ at, knownAt }: Loss, checkedAt: number): boolean => at <= commit.at && knownAt >= checkedAt;
    const endedSessions = losses.filter(
      (loss) =>
        loss.key === key &&
        loss.process === process &&
        loss.cause === 'session ended' &&
        loss.session !== commit.session,
    );
    // The library must not close a guard's session under a COMMIT that the server shows to be running.
    if (commit.stalled && endedSessions.some((loss) => loss.closed && isInTheGap(loss, commit.sentAt))) return false;
    // A key whose guard is on another session is kept for a lease after a COMMIT with no answer, and no longer.
    const isOwnKey = transaction?.holders.some((holder) => holder.key === key && holder.first);
    if (!isOwnKey && commit.at - commit.sentAt > LEASE_MS) return true;
    // A transaction's guard stands in for the lease from its start, so that is the lease's last check.
    const leaseCheckedAt = transaction?.owner.startedMs ?? commit.sentAt;
    const endedLeases = losses.filter(
      (loss) => loss.key === key && loss.process === process && loss.cause === 'lease ended',
    );
    if (!guarded && endedLeases.some((loss) => isInTheGap(loss, leaseCheckedAt))) return true;
    return endedSessions.some((loss) => isInTheGap(loss, commit.sentAt));
  }
  return {
    troubled,
    smallPool: program.poolSize < LARGE_POOL,
    isStored: ({ id }) => commits.has(id),
    leaseFailed(unguarded, other) {
      if (mayHaveLandedLate(other) || mayHaveLandedLate(unguarded)) return true;
      if (unguarded.process === other.process) return false;
      // A guarded rival rightly goes on without its lease, and a lock with no guard does not meet it.
      const rivalGuarded = other.transaction !== undefined || other.covered.some(({ guarded }) => guarded);
      const rivalLost = losses.some(
        (loss) => loss.key === other.row && loss.process === other.process && loss.cause === 'lease ended',
      );
      return !program.store || (rivalLost && rivalGuarded);
    },
    committedAfterLoss({ id, process }, holder) {
      const { key, call } = holder;
      const { sentAt = 0, at = 0 } = commits.get(id) ?? {};
      return losses.some(
        (loss) =>
          loss.cause === 'session ended' &&
          loss.key === key &&
          loss.process === process &&
          (isExclusive(holder) || loss.session === call.session) &&
          loss.at > call.startedMs! &&
          loss.at < at &&
          loss.knownAt < sentAt,
      );
    },
    slippedThrough: (write, guarded) => slippedThrough(write, write.row, guarded),
    timeline: {
      storedAt: ({ id }) => commits.get(id)?.at,
      mayHaveLandedLate,
      slippedThrough: (write, { key, guarded }) => slippedThrough(write, key, guarded),
      leasesStood: (key, untilMs = Infinity) =>
        program.store && !losses.some((loss) => loss.key === key && loss.cause === 'lease ended' && loss.at <= untilMs),
      wasDisturbed: (key) => isEvicted(key) || losses.some((loss) => loss.key === key && loss.cause !== 'rollback'),
      keepsOut(holder, newcomer, keeper) {
        const has = ({ key, call }: Holder, cause: Loss['cause']): boolean =>
          !losses.some((loss) => loss.key === key && loss.process === call.process && loss.cause === cause);
        if (isEvicted(holder.key)) return false;
        // A newcomer that had the key first, and lost it, may start before it hears of that.
        const kept = (cause: Loss['cause']): boolean => has(holder, cause) && has(newcomer, cause);
        if (keeper === 'queue') return holder.call.process === newcomer.call.process && kept('session ended');
        if (keeper === 'lease') return program.store && kept('lease ended');
        const keepsGuard = holder.first && holder.guarded && (!program.store || !!holder.taker.step.options.guard);
        return keepsGuard && newcomer.guarded && kept('session ended');
      },
    },
  };
}
