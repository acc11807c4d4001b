// A caller that has been answered goes on under its keys, while a COMMIT of the call that it made may still land.
import type { Snapshot } from '../contracts/host';
import { StaleSnapshotError } from '../errors';
import type { Grant } from '../locks/grant';
import { NO_GRANTS } from '../locks/reliance';
import { ROLLBACK_MS } from '../support/limits';
import { both, settlesWithin, type Wait } from '../support/promises';
import { quote } from '../support/quote';
import { WaitGroup } from '../support/wait-group';
import type { Scope } from './transaction/scope';

/** The code that reads. */
interface Reader {
  readonly relied: readonly Grant[];
}

/** Those under one grant, past and present. */
class PendingCommits {
  readonly #commits = new WaitGroup();
  readonly #periods: { readonly since: number; until: number }[] = [];

  get any(): boolean {
    return this.#commits.count > 0;
  }

  add(): () => void {
    const period = { since: performance.now(), until: Infinity };
    this.#periods.push(period);
    this.#commits.add();
    return () => ((period.until = performance.now()), this.#commits.done());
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
    return this.#periods.some(({ since, until }) => since < snapshotAt && snapshotAt < until);
  }

  /** A guard or an insert does not wait, and may take the snapshot. */
  #refuseOlderSnapshot(grant: Grant, scope: Scope | undefined): Wait {
    if (!scope?.live) return undefined;
    const { snapshotAt, touchedAt, control } = scope.transaction;
    if (!this.hides(snapshotAt) && !this.hides(touchedAt)) return undefined;
    const keepsSnapshot = scope.exclusive(() => control.keepsSnapshot());
    return refuseIf(keepsSnapshot, grant);
  }
}

/** By the grant that keeps other call chains out, until that ends. It is nearly always empty. */
const pending = new Map<Grant, PendingCommits>();

/** Holds back reads under the grant, as the key holds back its next holder. Returns the function that lets them go. */
export function holdBackReads({ root }: Grant): () => void {
  let commits = pending.get(root);
  if (!commits) {
    pending.set(root, (commits = new PendingCommits()));
    root.ended.listen(() => pending.delete(root));
  }
  return commits.add();
}

/** Among all its grants, also the many that earlier calls may have brought into its transaction. */
function grantsInDoubt(reader: Reader): readonly Grant[] {
  return pending.size === 0 ? NO_GRANTS : reader.relied.filter(({ root }) => pending.has(root));
}

export function hadPendingCommit(reader: Reader): boolean {
  return grantsInDoubt(reader).length > 0;
}

export function awaitPendingCommits(reader: Reader, scope: Scope | undefined, reads: () => boolean): Wait {
  let admitted: Wait;
  for (const grant of grantsInDoubt(reader)) {
    if (reads()) admitted = both(admitted, pending.get(grant.root)?.admitRead(grant, scope));
  }
  return admitted;
}

/** For a read in a transaction that the library has no charge of. */
export function refuseSnapshotInDoubt(grants: readonly Grant[], snapshot: Snapshot): Promise<void> | undefined {
  const grant = grants.find(({ root }) => pending.get(root)?.hides(snapshot.snapshotAt));
  return grant && refuseIf(snapshot.keepsSnapshot(), grant);
}

/** For a statement that cannot wait. */
export function refusePendingCommits(reader: Reader, reads: () => boolean): void {
  const grant = grantsInDoubt(reader).find(({ root }) => pending.get(root)?.any);
  if (grant && reads()) throw mayMissCommit(grant);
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
