// No statement is sent and nothing commits unless every grant that it relies on still stands.
import type { TransactionControl } from '../contracts/control';
import { onceNoneRuns, type StillRuns } from '../locks/commits-under-way';
import type { Grant } from '../locks/grant';
import type { Guard } from '../locks/guard';
import { both, type Wait } from '../support/promises';
import { holdBackReads } from './pending-commits';
import { notConfirmed } from './transaction/losses';

const MAX_ROUNDS = 3;

/** The session that sends a COMMIT. */
type Committer = Guard & { readonly control: TransactionControl };

/** The one check: before BEGIN, before each statement, and before COMMIT. */
export function check(grants: readonly Grant[]): void {
  for (const grant of grants) if (!grant.stands) throw grant.whyGone();
}

/**
 * Asks the servers about the grants that may have gone without this process having heard yet. `check` comes next.
 * Before work is stored it asks `eagerly`, since a guard on another connection can go with no sign on this one.
 */
export function confirm(grants: readonly Grant[], eagerly: boolean, except?: Guard): Wait {
  return ask(grants, eagerly, except)?.then(async () => {
    // A pause of the process can make an answer old before it is read.
    for (let round = 1, again; (again = ask(grants, false, except)); round += 1) {
      await again;
      if (round === MAX_ROUNDS) throw notConfirmed(grants[0]?.key);
    }
  });
}

/** For grants that have just got their guards. Those stand in for the leases, which must have lasted until now. */
export async function checkOuterGrants(nested: readonly Grant[]): Promise<void> {
  const outer = nested.flatMap(({ parent }) => parent ?? []);
  await confirm(outer, false);
  check(outer);
}

function ask(grants: readonly Grant[], eagerly: boolean, except: Guard | undefined): Wait {
  let answered: Wait;
  let asked: Set<Guard> | undefined;
  for (const innermost of grants) {
    let guarded = false;
    for (let grant: Grant | undefined = innermost; grant; grant = grant.parent) {
      const { guard } = grant;
      guarded ||= grant.outlivesLease;
      if (!guarded) answered = both(answered, grant.confirmLease());
      if (!guard || guard === except || asked?.has(guard)) continue;
      (asked ??= new Set()).add(guard);
      answered = both(answered, guard.confirm(eagerly));
    }
  }
  return answered;
}

/** Keeps the keys until work that can no longer be stopped has been stored, even if their grants are lost meanwhile. */
export function keepKeysUntil<T>(
  grants: readonly Grant[],
  stored: Promise<T>,
  except?: Committer,
  stillRuns?: StillRuns,
): Promise<T> {
  // The session's own guard lasts anyway. But a lock around it may pass to a caller that takes no guard, and the owner
  // of a grant that still stands must hear how this ends.
  const kept = except ? grants.filter(({ guard, parent, stands }) => guard !== except || parent || stands) : grants;
  if (kept.length === 0) return stored;
  const commit = { session: except, stillRuns: stillRuns ?? questionFor(except) };
  for (const grant of kept) grant.beginCommit(commit);
  return stored.finally(() => kept.forEach((grant) => void grant.endCommit(commit)));
}

/** A COMMIT with no answer may still land, and a guard on another session does not wait for that. */
export function keepKeysForALease(grants: readonly Grant[], except?: Committer, stillRuns = questionFor(except)): void {
  for (const grant of grants) {
    if ((grant.findGuard() ?? except) === except) continue;
    const commit = { session: except, stillRuns };
    grant.beginCommit(commit);
    const letReadsGo = holdBackReads(grant);
    onceNoneRuns(grant.leaseMs, [commit], () => (letReadsGo(), grant.endCommit(commit)));
  }
}

/** A COMMIT may wait for a row, a standby or a backup for longer than any lease. */
function questionFor(committer: Committer | undefined): StillRuns | undefined {
  const ask = committer?.control.isRunning?.bind(committer.control);
  return ask && (() => ask().catch(() => false));
}
