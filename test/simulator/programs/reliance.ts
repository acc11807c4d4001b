import type { Call, Holder, Place, Reliance, Transaction } from './history';
import type { CallStep } from './program';

// The design's rules on which transaction code is in, and which keys it relies on.

const NOTHING: Reliance = { sure: [], maybe: [] };

export function openTransaction({ scope }: Place): Transaction | undefined {
  return scope?.transaction?.busy ? scope.transaction : undefined;
}

/** Until then, its stray work may still be inside it. */
function waitsForJoinedCalls(call: Call): boolean {
  if (call.answer) return false;
  return call.transaction?.owner === call ? call.transaction.busy > 0 : propagationOf(call.step) === 'NESTED';
}

/** That of the nearest method that is still running. Work that starts after its call has ended inherits no lock. */
export function relianceAt(place: Place): Reliance {
  const { call, scope } = place;
  const { sure, maybe } = !call
    ? NOTHING
    : call.methodEnd
      ? relianceAt({ ...call.caller, scope: undefined })
      : call.relies!;
  const taken = scope?.transaction && !scope.transaction.owner.answer ? scope.transaction.holders : [];
  const lingering = call?.methodEnd && waitsForJoinedCalls(call) ? call.relies!.maybe : [];
  return { sure, maybe: [...maybe, ...taken, ...lingering, ...(place.maybe ?? [])] };
}

/** A statement in a transaction also relies on every key taken in that. */
export function statementReliance(place: Place): Reliance {
  const { sure, maybe } = relianceAt(place);
  const taken = openTransaction(place)?.holders.filter((holder) => !sure.includes(holder)) ?? [];
  const outer = sure.filter(({ transaction }) => transaction !== place.scope?.transaction);
  return {
    sure: taken.length > 0 ? [...outer, ...taken, ...sure.filter((each) => !outer.includes(each))] : sure,
    maybe,
  };
}

function propagationOf({ api, options }: CallStep): string {
  return api === 'withLock' ? 'SUPPORTS' : api === 'transaction' ? 'NESTED' : (options.propagation ?? 'REQUIRED');
}

/** Works out the scope and the transaction of a call that is being made. */
export function placeCall(call: Call, toldOfEnd: boolean): void {
  const propagation = propagationOf(call.step);
  const around = call.caller.scope;
  if (propagation === 'NOT_SUPPORTED' || propagation === 'NEVER') return;
  if (propagation === 'REQUIRES_NEW' || (!around && propagation !== 'SUPPORTS')) {
    call.transaction = { owner: call, busy: 0, waiting: 0, holders: [] };
    call.scope = { call, parent: undefined, transaction: call.transaction };
    return;
  }
  // A lock alone does not join a transaction that has been given up on, or whose method has thrown.
  const hasFailed = toldOfEnd || around?.transaction?.owner.methodEnd?.failed;
  const open = call.step.api === 'withLock' && hasFailed ? undefined : openTransaction(call.caller);
  call.transaction = open && open.busy > open.waiting ? open : undefined;
  // A joined call that fails dooms its transaction, so like a savepoint it never leaves its work behind.
  call.scope = propagation === 'SUPPORTS' ? around : { call, parent: around, transaction: call.transaction };
}

/** What a call relies on from the start of its method. */
export function relianceOfMethod(call: Call): Reliance {
  const { inherited, transaction, stray } = call;
  const { keys, shared, options } = call.step;
  let { sure } = inherited;
  if (options.idempotencyKey || keys.some((key) => stray || !sure.some((holder) => holder.key === key))) {
    // It may have queued, and then relies neither on a caller that ended meanwhile nor on an earlier grant.
    const still = relianceAt(call.caller).sure;
    sure = sure.filter((holder) => still.includes(holder) && !(stray && keys.includes(holder.key)));
  }
  const own: Holder[] = [];
  for (const key of keys) {
    const taken = transaction?.holders.find((holder) => holder.key === key);
    const first = !taken && !inherited.maybe.some((holder) => holder.key === key);
    const holder = {
      key,
      call,
      taker: call,
      shared: !!shared?.includes(key),
      guarded: !!(transaction ?? options.guard),
      transaction,
      first,
    };
    if (transaction && transaction.owner !== call) {
      const kept = taken ?? { ...holder, call: transaction.owner, first: false };
      if (!taken) transaction.holders.push(kept);
      if (!sure.includes(kept)) own.push(kept);
    } else transaction?.holders.push(holder);
    own.push(holder);
  }
  return { sure: [...sure, ...own], maybe: [...inherited.maybe, ...own] };
}

/** An `after…` hook runs outside any transaction, and relies only on what the caller of the transaction does. */
export function placeOfAfterHook(place: Place, toldOfEnd: boolean): Place {
  if (!place.scope) return { awaited: false, maybe: relianceAt(place).maybe };
  const owner = openTransaction(place)?.owner;
  if (!owner || toldOfEnd) return { awaited: true, maybe: relianceAt(place).maybe };
  return { call: owner.caller.call, awaited: owner.caller.awaited, maybe: owner.inherited.maybe };
}
