// A call can bring its caller's key into a transaction that is older than that caller: one of another database, or one
// started by hand. The rest of that transaction is not inside the caller, and must not run beside it.
import { DeadlockError } from '../../errors';
import type { Grant } from '../../locks/grant';
import { SHARED } from '../../locks/mode';
import { quote } from '../../support/quote';
import type { Call } from '../call';
import type { Scope } from '../transaction/scope';

const borrowed = new WeakSet<Grant>();

/** For a grant that the scope's transaction has just got. */
export function noteIfBorrowed(grant: Grant, { grants }: Scope): void {
  const { parent } = grant;
  if (parent && grant.root.mode !== SHARED && !grants.reliedAtStart.includes(parent)) borrowed.add(grant);
}

/** Before a call re-enters the grant. It cannot wait, since the transaction around it keeps the lender's key. */
export function refuseBesideLender(call: Call, within: Grant): void {
  for (let grant: Grant | undefined = within; grant; grant = grant.parent) {
    if (!borrowed.has(grant) || !isLenderAtWork(call, grant)) continue;
    const message =
      `${call.plan.method} asks for ${quote(grant.key)}, which its transaction has from a parallel call that is still ` +
      'running. Await that call first, or take the key on the outermost call.';
    throw new DeadlockError(message, { key: grant.key });
  }
}

function isLenderAtWork({ caller, reliance }: Call, loan: Grant): boolean {
  const relied = [...reliance.grants, ...(caller?.runningCalls().flatMap((call) => call.relied()) ?? [])];
  const own = relied.filter((grant) => !grant.isWithin(loan));
  for (let lender = loan.parent; lender; lender = lender.parent) {
    if (own.some((grant) => grant.isWithin(lender))) return false;
    if (!lender.isOnlyLent) return true;
  }
  return false;
}
