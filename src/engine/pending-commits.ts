// A caller that has been answered goes on under its keys, while a COMMIT of the call that it made may still land.
import type { Snapshot } from '../contracts/host';
import { StaleSnapshotError } from '../errors';
import type { Grant } from '../locks/grant';
import { ROLLBACK_MS } from '../support/limits';
import { both, settlesWithin, type Wait } from '../support/promises';
import { quote } from '../support/quote';
import { WaitGroup } from '../support/wait-group';
import type { Scope } from './transaction/scope';

/** Those under one key, from the first until the latest. */
class PendingCommits {
  readonly #commits = new WaitGroup();
  readonly #since = performance.now();
  #until = 0;

  get any(): boolean {
    return this.#commits.count > 0;
  }

  add(): () => void {
    this.#commits.add();
    return () => ((this.#until = performance.now()), this.#commits.done());
  }

  /** The wait has a limit, since a COMMIT may be waiting for a row of the reader's own transaction. */
  admitRead(grant: Grant, scope: Scope | undefined): Wait {
    if (!this.any) return this.#refuseOlderSnapshot(grant, scope);
    return settlesWithin(grant.lost.race(this.#commits.drained()), grant.leaseMs + ROLLBACK_MS).then((settled) =>
      settled ? this.#refuseOlderSnapshot(grant, scope) : Promise.reject(mayMissCommit(grant)),
    );
  }

  /** Whether a snapshot of that moment may miss one. An earlier snapshot shows no child's work anyway. */
  hides(snapshotAt: number): boolean {
    return snapshotAt > this.#since && snapshotAt < (this.any ? Infinity : this.#until);
  }

  /** A guard or an insert does not wait, and may take the snapshot. */
  #refuseOlderSnapshot(grant: Grant, scope: Scope | undefined): Wait {
    if (!scope?.live) return undefined;
    const { snapshotAt, touchedAt, control } = scope.transaction;
    if (!this.hides(snapshotAt) && !this.hides(touchedAt)) return undefined;
    return refuseIf(
      scope.exclusive(() => control.keepsSnapshot()),
      grant,
    );
  }
}

const pending = new WeakMap<Grant, PendingCommits>();

/** Holds back reads under the grant, as the key holds back its next holder. Returns the function that lets them go. */
export function holdBackReads({ root }: Grant): () => void {
  const commits = pending.get(root) ?? new PendingCommits();
  pending.set(root, commits);
  return commits.add();
}

export function hadPendingCommit({ root }: Grant): boolean {
  return pending.has(root);
}

export function awaitPendingCommits(grants: readonly Grant[], scope: Scope | undefined, reads: () => boolean): Wait {
  let admitted: Wait;
  for (const grant of grants) {
    const commits = pending.get(grant.root);
    if (commits && reads()) admitted = both(admitted, commits.admitRead(grant, scope));
  }
  return admitted;
}

/** For a read in a transaction that the library has no charge of. */
export function refuseSnapshotInDoubt(grants: readonly Grant[], snapshot: Snapshot): Promise<void> | undefined {
  const grant = grants.find(({ root }) => pending.get(root)?.hides(snapshot.snapshotAt));
  return grant && refuseIf(snapshot.keepsSnapshot(), grant);
}

/** For a statement that cannot wait. */
export function refusePendingCommits(grant: Grant, reads: () => boolean): void {
  if (pending.get(grant.root)?.any && reads()) throw mayMissCommit(grant);
}

async function refuseIf(keepsSnapshot: Promise<boolean>, grant: Grant): Promise<void> {
  if (await keepsSnapshot) throw mayMissCommit(grant);
}

function mayMissCommit({ key }: Grant): StaleSnapshotError {
  const message =
    `An earlier COMMIT under ${quote(key)} got no answer in time, and this statement could miss its work. ` +
    'Let the call that holds the key end, and read in a new one.';
  return new StaleSnapshotError(message, { key });
}
