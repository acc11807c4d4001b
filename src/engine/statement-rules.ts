// A grant that stands is not enough: a write must commit within it, and a read must see all work done before it.
import type { Database } from '../contracts/database';
import type { ForeignTransaction, Snapshot } from '../contracts/host';
import { PropagationError, StaleSnapshotError } from '../errors';
import type { Grant } from '../locks/grant';
import { isSameDatabase } from '../locks/guard';
import { leaseLost } from '../locks/renewed-lease';
import { both, ignore, type Wait } from '../support/promises';
import { quote } from '../support/quote';
import { Context, type RunningCall } from './context';
import { warnOfOneProcess } from './holds';
import { withRevoked } from './inheritance';
import { awaitPendingCommits, refusePendingCommits, refuseSnapshotInDoubt } from './pending-commits';
import type { Scope } from './transaction/scope';

/** Waits or throws while earlier work under a grant is not visible to a read in the scope, or in none. */
export type ReadBarrier = (scope: Scope | undefined, reads: () => boolean) => Wait;

const CANNOT_WAIT =
  "This read cannot wait for the COMMIT of its caller's batch. Send it through the ORM, outside any subscriber, or set " +
  'batch: false.';

const barriers = new WeakMap<Grant, ReadBarrier>();

export function setReadBarrier(grant: Grant, barrier: ReadBarrier): void {
  barriers.set(grant, barrier);
}

/** For a key that a call brings into a transaction. Its work becomes visible together with that under the first keys. */
export function shareReadBarrier(late: Grant, { grants }: Scope): void {
  const barrier = grants.initial[0] && barriers.get(grants.initial[0]);
  if (barrier) barriers.set(late, barrier);
}

/** A child's statement waits for the COMMIT of a parent whose method has ended, and for any barrier. */
export function awaitFreshness(
  context: Context,
  database: Database,
  scope: Scope | undefined,
  reads: () => boolean,
): Wait {
  const relied = context.reliedWithin(scope?.transaction);
  let fresh = awaitPendingCommits(context, scope, reads);
  for (const { transaction } of relied.length > 0 ? context.suspended() : []) {
    if (transaction !== scope?.transaction) fresh = both(fresh, transaction.session.commitUnderWay());
  }
  for (const innermost of relied) {
    for (let grant: Grant | undefined = innermost; grant; grant = grant.parent) {
      if (grant.guard !== scope?.transaction.session) fresh = both(fresh, grant.guard?.commitUnderWay());
    }
    fresh = both(fresh, passBarriers(innermost, database, scope, reads));
  }
  return fresh;
}

export function outlastingWrite(call: RunningCall, key = call.plan.keys[0] ?? call.relied()[0]?.key): PropagationError {
  const message =
    `${call.plan.method} writes in a transaction that it has not joined, so ${quote(key)} would be unlocked before ` +
    'that commits. With TypeORM, pass its query runner as the transaction option. With Prisma, begin it after ' +
    "configure(). On node-postgres, begin it with withTransaction(). With two configurations of one database, take the key in the transaction's own. " +
    'A query counts as a write if it calls a function that is not a common built-in.';
  return new PropagationError(message, { key });
}

/** A write in a transaction that does not keep the grant. One that is younger may still end in time. */
export function admitForeignWrite(context: Context, grant: Grant, transaction: ForeignTransaction): void {
  const call = takerOf(grant, context);
  if (!call) return;
  if (transaction.startedAt < Math.max(grant.root.since, call.joins ? 0 : call.startedAt)) {
    throw outlastingWrite(call, grant.key);
  }
  call.foreignWork().noteWrite(transaction);
}

/** An older transaction is a caller's, which may go on with it whatever becomes of the call. */
export function noteForeignRead(context: Context, transaction: ForeignTransaction): void {
  for (const grant of context.relied) {
    const call = takerOf(grant, context);
    if (call && transaction.startedAt >= Math.max(grant.root.since, call.startedAt))
      call.foreignWork().noteRead(transaction);
  }
}

/** See `DatabaseHost.watchKeys`. */
export function watchKeys(context: Context | undefined): (() => Error | undefined) | undefined {
  const call = context?.findCall();
  if (!call) return undefined;
  const relied = call.relied();
  if (relied.length === 0) return undefined;
  const { inheritances } = call;
  return () => {
    // Code that still relies on a lost grant is refused by the usual check.
    if (Context.current()?.relied.some(({ stands }) => !stands)) return undefined;
    return withRevoked(relied, inheritances)
      .find(({ lost }) => lost.raised)
      ?.whyGone();
  };
}

/** A read in a transaction that does not keep the grants, and whose snapshot may be older than one of them. */
export function admitForeignRead(
  context: Context,
  grants: readonly Grant[],
  database: Database,
  snapshot: Snapshot,
): Promise<void> | undefined {
  const younger = grants.find(
    (grant) =>
      grant.aloneSince > snapshot.snapshotAt &&
      isSameDatabase(grant.database, database) &&
      !takerOf(grant, context)?.plan.settings.allowStaleSnapshot,
  );
  if (!younger) return refuseSnapshotInDoubt(grants, snapshot);
  const { key } = younger;
  const message =
    `${takerOf(younger, context)?.plan.method} reads in a transaction whose snapshot is older than its lock on ` +
    `${quote(key)}, so it would not see what the last holder wrote. Read in the call's own transaction, run the ` +
    "other with isolation 'READ COMMITTED', or set allowStaleSnapshot.";
  return snapshot.keepsSnapshot().then((keeps) => {
    if (keeps) throw new StaleSnapshotError(message, { key });
  });
}

/** `inside`: the code is in the scope's transaction, and did not merely get hold of its manager. */
export function admitStatement(
  context: Context,
  scope: Scope,
  inside: boolean,
  writes: () => boolean,
  reads: () => boolean,
): Wait {
  const { transaction, grants } = scope;
  const { database, control, snapshotAt } = transaction;
  const relied = context.reliedWithin(transaction);
  const foreign = relied.filter((grant) => !grants.outlastedBy(grant));
  // The check will refuse it, so the transaction has no reason to rely on a grant that has gone.
  if (foreign.length === 0 || !relied.every(({ stands }) => stands)) return undefined;
  for (const grant of writes() ? foreign : []) {
    // A key of another database lasts until the outermost transaction there ends.
    if (inside && !isSameDatabase(grant.database, database)) continue;
    admitForeignWrite(context, grant, transaction);
    transaction.relyOn(grant);
    for (const inheritance of context.findCall()?.inheritances ?? []) inheritance.abortOnRevocation(transaction);
  }
  const keepsSnapshot = (): Promise<boolean> =>
    scope.exclusive(() => control.keepsSnapshot()).catch((error: unknown) => scope.live && Promise.reject(error));
  return reads() ? admitForeignRead(context, foreign, database, { snapshotAt, keepsSnapshot }) : undefined;
}

/** In place of `admitStatement` and the barriers, for a statement that cannot wait. In doubt, it is refused. */
export function admitAtOnce(context: Context, scope: Scope, reads: () => boolean): void {
  const { transaction, grants } = scope;
  const isInside = context.scopeIn(transaction) !== undefined;
  refusePendingCommits(context, reads);
  for (const grant of context.reliedWithin(transaction)) {
    const isElsewhere = isInside && !isSameDatabase(grant.database, transaction.database);
    if (!grants.outlastedBy(grant) && !isElsewhere)
      throw outlastingWrite(takerOf(grant, context) as RunningCall, grant.key);
    const fresh = passBarriers(grant, transaction.database, scope, reads);
    if (!fresh) continue;
    fresh.catch(ignore);
    throw new PropagationError(CANNOT_WAIT, { key: grant.key });
  }
}

function passBarriers(innermost: Grant, database: Database, scope: Scope | undefined, reads: () => boolean): Wait {
  let fresh: Wait;
  for (let grant: Grant | undefined = innermost; grant; grant = grant.parent) {
    const barrier = barriers.get(grant);
    if (barrier && isSameDatabase(grant.database, database)) fresh = both(fresh, barrier(scope, reads));
  }
  return fresh;
}

/** A lock alone may have joined a transaction of another database. In its own, it has nothing but its lease. */
export function checkLeases(context: Context, database: Database): void {
  for (const grant of context.relied) {
    if (isSameDatabase(grant.root.database, database) || grant.findGuard(database)) continue;
    const plan = context.findCall(({ plan }) => plan.keys.includes(grant.key))?.plan;
    if (plan?.configuration.database.resource !== database.resource) continue;
    const lost = grant.root.terms.lease?.lost;
    if (lost?.raised) throw leaseLost(grant.key, lost.reason);
    warnOfOneProcess(plan, grant.key);
  }
}

function takerOf({ key }: Grant, context: Context): RunningCall | undefined {
  return context.findCall(({ plan }) => plan.keys.includes(key)) ?? context.findCall();
}
