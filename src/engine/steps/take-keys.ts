import type { Database } from '../../contracts/database';
import { DeadlockError } from '../../errors';
import type { Grant } from '../../locks/grant';
import { isSameDatabase } from '../../locks/guard';
import { EXCLUSIVE, refuseUpgrade } from '../../locks/mode';
import { NO_GRANTS } from '../../locks/reliance';
import { ignore } from '../../support/promises';
import { quote } from '../../support/quote';
import type { Call } from '../call';
import { modeIn } from '../plan';
import type { Scope } from '../transaction/scope';
import { refuseBesideLender } from './borrowed-keys';
import type { CallRequest } from './lock-request';
import { awaitKeyTurn } from './turns';

/** The grants that are under a guard, and whose method runs in no transaction. */
export const guardedAlone = new WeakSet<Grant>();

/** The open transactions of the chain that run in the database. */
export function transactionsIn({ caller }: Call, database: Database): Scope[] {
  return caller?.transactions().filter(({ transaction }) => isSameDatabase(transaction.database, database)) ?? [];
}

/**
 * A transaction that waits for this call can neither show it its writes nor give up its keys. Only a key that it holds
 * alone promises those writes to the next holder, so a shared key and a permit are re-entered.
 */
export function refuseKeysOf(suspended: readonly Scope[], { plan }: Call): void {
  for (const { underWay, grants } of suspended) {
    for (const key of underWay ? plan.keys : []) {
      for (const { root } of grants.allOf(key)) {
        refuseUpgrade(key, root.mode, modeIn(plan, key), plan.method);
        if (root.mode !== EXCLUSIVE) continue;
        const message =
          `${plan.method} asks for ${quote(key)}, which a suspended transaction of its own call chain holds until this ` +
          "call returns. Let it join that transaction with propagation 'REQUIRED', or run it in afterCommit().";
        throw new DeadlockError(message, { key });
      }
    }
  }
}

/** The grant that a call re-enters when it asks for the key. With none, it queues. */
export function grantToReenter(call: Call, key: string): Grant | undefined {
  const { caller, reliance } = call;
  if (!caller) return undefined;
  const { space } = call.plan.configuration.locks;
  // Stray work would re-enter the key outside the transaction, where it sees none of that one's writes.
  if (call.hidden().some(({ grants }) => grants.owns(key))) {
    void reliance.drop((grant) => grant.key === key);
    return undefined;
  }
  const ofTransactions = (): Grant | undefined =>
    caller.transactions().flatMap(({ grants }) => grants.find(key, space) ?? [])[0];
  return reliance.find(key, space) ?? ofTransactions();
}

/** Whether a grant that the call relies on has the key's guard in the database already. It cannot be taken twice. */
function isGuardedFor({ reliance }: Call, key: string, database: Database): boolean {
  return reliance.grants.some((grant) => grant.key === key && grant.findGuard(database));
}

/** Those of the call's grants that have no guard in the database yet. */
export function unguardedOf(call: Call, grants: readonly Grant[], database: Database): readonly Grant[] {
  if (!call.caller && !call.joins) return grants;
  return grants.filter((grant) => !grant.findGuard(database) && !isGuardedFor(call, grant.key, database));
}

/** A grant from another configuration's store whose guard the call would work under. It must take turns there too. */
export function grantsInOtherStores({ reliance, plan }: Call, key: string, database: Database): Grant[] {
  const { space } = plan.configuration.locks;
  return reliance.grants.filter(
    (grant) =>
      grant.space !== space &&
      grant.key === key &&
      grant.findGuard(database) &&
      reliance.find(key, grant.space) === grant,
  );
}

/** Its callers' keys that a new transaction re-enters, to guard them and to take turns with its siblings. */
export function grantsToGuard({ call, guardsOnly }: CallRequest, suspended: readonly Scope[]): readonly Grant[] {
  const { reliance, plan } = call;
  if (reliance.grants.length === 0 || plan.origin === 'statement' || guardsOnly) return NO_GRANTS;
  const { database, locks } = plan.configuration;
  const others = [...suspended, ...call.hidden()];
  return reliance.grants
    .filter((grant) => reliance.find(grant.key, grant.space) === grant)
    .filter((grant) => guardedAlone.has(grant) || !isGuardedFor(call, grant.key, database))
    .filter(({ key, space }) => !(space === locks.space && plan.keys.includes(key)))
    .filter(({ key }) => !others.some(({ grants }) => grants.owns(key)));
}

/**
 * Takes the keys of a call that joins no transaction: all or none. Its callers' come first, in the order in which a
 * nested call would take them. Stops early if `isEnough` says so of a grant.
 */
export async function takeKeys(
  request: CallRequest,
  suspended: readonly Scope[],
  inherited: readonly Grant[] = NO_GRANTS,
  isEnough?: (grant: Grant) => boolean,
): Promise<void> {
  const { call } = request;
  const { locks, waitingWithConnection } = call.plan.configuration;
  const keepsConnection = request.keepsConnection;
  if (keepsConnection) waitingWithConnection.add();
  let stopWatching = ignore;
  try {
    let newKeys = call.plan.keys;
    if (call.caller) {
      // A suspended transaction may have gained a key while this call waited for its permit.
      refuseKeysOf(suspended, call);
      const own = newKeys.flatMap((key) => grantToReenter(call, key) ?? []);
      newKeys = newKeys.filter((key) => !own.some((grant) => grant.key === key));
      const others = call.plan.keys.flatMap((key) => grantsInOtherStores(call, key, request.database));
      for (const within of [...own, ...others]) refuseBesideLender(call, within);
      for (const within of [...new Set([...own, ...others, ...inherited])].sort(byKeyAndAge)) {
        const nested = awaitKeyTurn(request, within);
        call.addGrant(nested instanceof Promise ? await nested : nested);
      }
      if (newKeys.length > 0) stopWatching = leaveCallersThatEnd(call, () => void call.closeGrants(isOrphan(call)));
    }
    for (const key of newKeys) {
      // A suspended transaction may have gained the key, through a parallel call, while this one waited for another.
      refuseKeysOf(suspended, call);
      const grant = call.addGrant(await locks.acquire(request, key));
      if (!request.guarded) grant.dependOnLease();
      if (isEnough?.(grant)) return;
    }
  } catch (error) {
    request.headStart?.abandon();
    await call.closeGrants();
    throw error;
  } finally {
    stopWatching();
    if (keepsConnection) waitingWithConnection.done();
  }
}

/**
 * A call that still waits for keys of its own when its caller ends relies on none of that caller's, or two such calls
 * could wait for each other's for ever. It keeps a key that a caller further up still has. Returns the function to call when the wait is over.
 */
export function leaveCallersThatEnd(call: Call, onLeft: () => void = ignore): () => void {
  const { caller, reliance, plan } = call;
  let stop = ignore;
  const follow = (): void => {
    const stillRelied = caller?.relied ?? NO_GRANTS;
    void reliance.drop((grant) => !stillRelied.some((each) => grant.isWithin(each)) && !plan.keys.includes(grant.key));
    onLeft();
    stop = (reliance.grants.length > 0 && caller?.findContext()?.ended.listen(follow)) || ignore;
  };
  if (reliance.grants.length > 0 && !reliance.used) follow();
  return () => stop();
}

function byKeyAndAge(one: Grant, other: Grant): number {
  if (one.key === other.key) return one.root.since - other.root.since;
  return one.key < other.key ? -1 : 1;
}

/** Whether the call re-entered the grant only for the sake of a caller that it has left. */
function isOrphan({ plan, reliance }: Call): (grant: Grant) => boolean {
  return ({ key, parent }) => parent !== undefined && !plan.keys.includes(key) && !reliance.grants.includes(parent);
}
