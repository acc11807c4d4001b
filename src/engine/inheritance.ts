import { Grant } from '../locks/grant';
import { NO_GRANTS, type Reliance } from '../locks/reliance';
import { Signal } from '../support/signal';
import { holdBackReads } from './pending-commits';
import { givenUpUnder } from './transaction/losses';
import type { Transaction } from './transaction/transaction';

export const NO_INHERITANCES: readonly Inheritance[] = Object.freeze([]);

/**
 * A call's use of its callers' grants, which it passes on to its children. If the call is given up on, its callers go on
 * under those grants. So the call and its children must find them lost, although they stand.
 */
export class Inheritance {
  /** Raised with a lost grant inside each of them. */
  readonly #revoked = new Signal();
  readonly #since = performance.now();
  #ended = false;
  #watched: WeakSet<Transaction> | undefined;

  /** Those of the list that a new call can still lose, and one of its own. */
  static extend(above: readonly Inheritance[]): readonly Inheritance[] {
    return [...above.filter((each) => !each.#ended), new Inheritance()];
  }

  /** The lost grants for code that relies on these. */
  lostOf(relied: readonly Grant[]): readonly Grant[] {
    if (!this.#revoked.raised) return NO_GRANTS;
    return (this.#revoked.reason as Grant[]).filter(({ root }) => relied.some((grant) => grant.root === root));
  }

  /** Calls the listener with each of those. Returns the function that stops listening. */
  onRevoked(relied: () => readonly Grant[], listener: (lost: Grant) => void): () => void {
    return this.#revoked.listen(() => this.lostOf(relied()).forEach(listener));
  }

  /** For a transaction with work under these grants. An older one is a caller's, and commits under that one's key. */
  abortOnRevocation(transaction: Transaction): void {
    if (transaction.startedAt <= this.#since || this.#watched?.has(transaction)) return;
    (this.#watched ??= new WeakSet()).add(transaction);
    const abort = (lost: Grant): void => transaction.relyOn(lost);
    transaction.grants.onClosed(this.onRevoked(() => transaction.relied, abort));
  }

  /** A child that can store nothing more must not keep the key. */
  releaseOnRevocation(reliance: Reliance): () => void {
    const replace = (lost: Grant): void => {
      reliance.add([lost]);
      void reliance.drop(({ root, stands }) => stands && root === lost.root);
    };
    return this.onRevoked(() => reliance.grants, replace);
  }

  /** The call has ended by itself. */
  end(): void {
    this.#ended = true;
  }

  /** The call has been given up on. */
  revoke(relied: readonly Grant[], method: string, cause: unknown): void {
    for (const { root } of relied) {
      const answered = root.commitsAnswered();
      if (answered) void answered.then(holdBackReads(root));
    }
    this.#revoked.raise(relied.filter(({ stands }) => stands).map((grant) => lostInside(grant, method, cause)));
  }
}

/** The grants, and after them the lost ones that a revocation has put inside them. */
export function withRevoked(relied: readonly Grant[], inheritances: readonly Inheritance[]): readonly Grant[] {
  let grants = relied;
  for (const each of inheritances) {
    const lost = each.lostOf(relied);
    if (lost.length > 0) grants = [...grants, ...lost];
  }
  return grants;
}

function lostInside(parent: Grant, method: string, cause: unknown): Grant {
  const { key, space, leaseMs, database, mode } = parent;
  const grant = new Grant({ key, space, parent, vacate: () => undefined }, { method, leaseMs, database }, mode, {});
  grant.lose(givenUpUnder(key, method, cause));
  void grant.close();
  return grant;
}
