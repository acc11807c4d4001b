import { Reliance } from '../../locks/reliance';
import type { Outcome } from '../../support/promises';
import type { Call } from '../call';
import { belongsToOneProcess, cannotKeepGuard, warnOfOneProcess } from '../holds';
import { check, confirm } from '../invariant';
import { rollBack } from '../transaction/completion';
import type { Scope } from '../transaction/scope';
import { admitToPool, admitToStore } from './admit';
import { begin } from './begin';
import { performOrGiveUp } from './give-up';
import { CallRequest } from './lock-request';
import { guardedAlone, refuseKeysOf, takeKeys, transactionsIn, unguardedOf } from './take-keys';

/** Runs a call outside any transaction. Its own keys have a lease, and a guard only if it asks for one. */
export async function withoutTransaction(call: Call, suspend: Scope | undefined): Promise<Outcome<unknown>> {
  const { caller, reporter, plan } = call;
  let keeper: Reliance | undefined;
  if (plan.keys.length > 0) {
    // Another configuration's transaction in this database is not suspended, and waits for the call all the same.
    const suspended = [...(caller?.suspended() ?? []), ...transactionsIn(call, plan.configuration.database)];
    refuseKeysOf(suspended, call);
    const guarded = wantsGuard(call);
    const request = new CallRequest(call, { guarded, guardsOnly: guarded });
    const admitted = guarded ? admitToPool(request) : admitToStore(request);
    if (admitted) await admitted;
    await takeKeys(request, suspended);
    if (guarded) keeper = await takeGuards(request);
    else warnOfOneProcess(plan, call.grants.find(({ parent }) => !parent)?.key);
    for (const grant of call.grants) if (grant.findGuard()) guardedAlone.add(grant);
    call.takePermit()?.release();
  }
  const closed = reporter.acquired(call.budget, call.grants, plan.settings.longHoldMs);
  const context = call.enter(undefined, suspend?.transaction.database.resource);
  try {
    check(call.grants);
    const outcome = await performOrGiveUp(call, context);
    // A caller is never told "failed" for work that was stored.
    const unproven = call.grants.filter(({ committedUnder }) => !committedUnder);
    await confirm(unproven, keeper !== undefined);
    check(unproven);
    return outcome;
  } finally {
    void keeper?.drop();
    await call.closeGrants();
    closed?.();
  }
}

function wantsGuard({ plan }: Call): boolean {
  const { database } = plan.configuration;
  if (!plan.settings.guard || belongsToOneProcess(database)) return false;
  if (database.singleConnection || !database.usesGuard()) throw cannotKeepGuard(plan, 'guard: true');
  return true;
}

/**
 * Takes the guards in a transaction that ends at once. The session keeps them, as it would for a child that outlives its
 * parent, for as long as the result is not dropped. Work inside the lock then inherits that session.
 */
async function takeGuards(request: CallRequest): Promise<Reliance | undefined> {
  const { call, database } = request;
  if (unguardedOf(call, call.grants, database).length === 0) return undefined;
  const root = await begin(request);
  const { session, grants } = root.transaction;
  const keeper = new Reliance(session.canKeepGuards ? call.grants : []);
  await rollBack(root, undefined);
  if (!session.canKeepGuards) {
    await root.transaction.release();
    throw cannotKeepGuard(call.plan, 'guard: true');
  }
  await session.release();
  grants.closed.raise();
  return keeper;
}
