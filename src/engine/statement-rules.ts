// A grant that stands is not enough: a write must commit within it, and a read must see all work done before it.
import type { Database, ForeignTransaction } from '../contracts/database';
import { PropagationError } from '../errors';
import type { Grant } from '../locks/grant';
import { isSameDatabase } from '../locks/guard';
import { both, type Wait } from '../support/promises';
import { quote } from '../support/quote';
import type { Context, RunningCall } from './context';
import type { Scope } from './transaction/scope';

/** Waits or throws while earlier work under a grant is not visible to a read in the scope, or in none. */
export type ReadBarrier = (scope: Scope | undefined, reads: () => boolean) => Wait;

const barriers = new WeakMap<Grant, ReadBarrier>();

export function setReadBarrier(grant: Grant, barrier: ReadBarrier): void {
  barriers.set(grant, barrier);
}

export function awaitFreshness(
  relied: readonly Grant[],
  database: Database,
  scope: Scope | undefined,
  reads: () => boolean,
): Wait {
  let fresh: Wait;
  for (const innermost of relied) {
    for (let grant = innermost; grant.parent; grant = grant.parent) {
      const barrier = barriers.get(grant);
      if (barrier && isSameDatabase(grant.database, database)) fresh = both(fresh, barrier(scope, reads));
    }
  }
  return fresh;
}

export function outlastingWrite(call: RunningCall, key = call.plan.keys[0] ?? call.relied[0]?.key): PropagationError {
  const message =
    `${call.plan.method} writes in a transaction that it has not joined, so ${quote(key)} would be unlocked before ` +
    'that commits. With TypeORM, pass its query runner as the transaction option. With Prisma, begin it after ' +
    "configure(). With two configurations of one database, take the key in the transaction's own.";
  return new PropagationError(message, { key });
}

/** A write in a transaction that does not keep the grant. One that is younger may still end in time. */
export function admitForeignWrite(context: Context, grant: Grant, transaction: ForeignTransaction): void {
  const call = context.findCall(({ plan }) => plan.keys.includes(grant.key)) ?? context.findCall();
  if (!call) return;
  if (transaction.startedAt < Math.max(grant.root.since, call.joined ? 0 : call.startedAt)) {
    throw outlastingWrite(call, grant.key);
  }
  call.noteWriteIn(transaction);
}

/** `inside`: the code is in the scope's transaction, and did not merely get hold of its manager. */
export function admitWrite(context: Context, scope: Scope, inside: boolean, writes: () => boolean): void {
  const { transaction, grants } = scope;
  for (const grant of context.relied) {
    if (grants.reliesOn(grant.key) || !writes()) continue;
    // A key of another database lasts until the outermost transaction there ends.
    if (inside && !isSameDatabase(grant.database, transaction.database)) continue;
    admitForeignWrite(context, grant, transaction);
    transaction.relyOn(grant);
  }
}
