import { Grant } from '../locks/grant';
import { NO_GRANTS } from '../locks/reliance';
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
  readonly revoked = new Signal();
  #ended = false;
  #watched: WeakSet<Transaction> | undefined;

  /** Those of the list that a new call can still lose, and one of its own. */
  static extend(above: readonly Inheritance[]): readonly Inheritance[] {
    return [...above.filter((each) => !each.#ended), new Inheritance()];
  }

  /** The lost grants for code that relies on these. */
  lostOf(relied: readonly Grant[]): readonly Grant[] {
    if (!this.revoked.raised) return NO_GRANTS;
    return (this.revoked.reason as Grant[]).filter(({ root }) => relied.some((grant) => grant.root === root));
  }

  /** For a transaction that has work under these grants. One that is too far on to abort fails its last check. */
  abortOnRevocation(transaction: Transaction): void {
    if (this.#watched?.has(transaction)) return;
    (this.#watched ??= new WeakSet()).add(transaction);
    const abort = (): void => this.lostOf(transaction.relied).forEach((lost) => transaction.relyOn(lost));
    transaction.grants.onClosed(this.revoked.listen(abort));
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
    // A grant that has really gone stops them already.
    if (relied.every(({ stands }) => stands))
      this.revoked.raise(relied.map((grant) => lostInside(grant, method, cause)));
  }
}

function lostInside(parent: Grant, method: string, cause: unknown): Grant {
  const { key, space, leaseMs, database, mode } = parent;
  const grant = new Grant({ key, space, parent, vacate: () => undefined }, { method, leaseMs, database }, mode, {});
  grant.lose(givenUpUnder(key, method, cause));
  void grant.close();
  return grant;
}
