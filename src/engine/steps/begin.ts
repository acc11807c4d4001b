import type { GuardResult } from '../../contracts/control';
import { PropagationError } from '../../errors';
import type { Grant } from '../../locks/grant';
import { isNested } from '../../locks/grants';
import { COMMIT_REPLY_MS } from '../../support/limits';
import { ignore, settlesWithin } from '../../support/promises';
import type { Call } from '../call';
import { Gate } from '../gate';
import { check, checkOuterGrants } from '../invariant';
import { checkLeases } from '../statement-rules';
import { rollBack } from '../transaction/completion';
import type { Scope } from '../transaction/scope';
import type { Session } from '../transaction/session';
import { Transaction } from '../transaction/transaction';
import { TransactionGrants } from '../transaction/transaction-grants';
import { admitToPool } from './admit';
import { connect } from './connect';
import { GuardAttempts } from './guard-attempts';
import { PlaceInLine, StandAside } from './guard-line';
import { HeadStart } from './head-start';
import { CallRequest } from './lock-request';
import { grantsToGuard, leaveCallersThatEnd, refuseKeysOf, takeKeys, transactionsIn, unguardedOf } from './take-keys';
import { waitForGuards } from './wait-for-guards';

const NO_SNAPSHOT = { isolation: 'READ COMMITTED', readOnly: false } as const;

/** The queue and the lease, for a call that will begin a transaction. */
export function queueForKeys(request: CallRequest, isEnough?: (grant: Grant) => boolean): Promise<void> {
  const { call, database } = request;
  const suspended = transactionsIn(call, database);
  refuseKeysOf(suspended, call);
  if (suspended.length > 0 && database.singleConnection) {
    throw new PropagationError(
      `${call.plan.method} needs a new transaction inside another (REQUIRES_NEW), and SQLite runs one at a time. ` +
        "Use propagation 'NESTED', or run it in afterCommit().",
    );
  }
  for (const grant of call.reliance.grants) grant.useIn(database);
  check(call.reliance.grants);
  if (call.caller) checkLeases(call.caller, database);
  const take = (): Promise<void> => takeKeys(request, suspended, grantsToGuard(request, suspended), isEnough);
  const admitted = admitToPool(request);
  if (admitted) return admitted.then(take);
  if (request.guarded && HeadStart.suits(call)) request.headStart = new HeadStart(call);
  return take();
}

export function requestFor(call: Call, tag?: string): CallRequest {
  const { keys, configuration, origin } = call.plan;
  const { database } = configuration;
  const locks = keys.length > 0 || (origin !== 'statement' && call.reliance.grants.some((g) => !g.findGuard(database)));
  return new CallRequest(call, { guarded: locks && database.usesGuard(), tag });
}

/** The connection, BEGIN and the guards, for a call that has its keys. If it fails, they are all given back. */
export function begin(request: CallRequest): Promise<Scope> {
  const line = request.guarded ? PlaceInLine.of(request.call) : undefined;
  return line ? beginInLine(request, line) : connectAndBegin(request);
}

async function beginInLine(request: CallRequest, line: PlaceInLine): Promise<Scope> {
  const { call } = request;
  try {
    for (;;) {
      try {
        return await connectAndBegin(request, line);
      } catch (error) {
        if (!(error instanceof StandAside)) throw error;
      }
      const stopWatching = leaveCallersThatEnd(call);
      await line.sleep().finally(stopWatching);
      check(call.grants);
    }
  } catch (error) {
    await call.closeGrants();
    throw error;
  } finally {
    line.leave();
  }
}

async function connectAndBegin(request: CallRequest, line?: PlaceInLine): Promise<Scope> {
  const { call, guarded, guardsOnly } = request;
  const stopWatching = call.caller && !call.grants.every(isNested) ? leaveCallersThatEnd(call) : ignore;
  let session: Session | undefined;
  try {
    const hadGrants = call.grants.length > 0;
    session = request.headStart?.takeSession() ?? (await connect(call));
    if (hadGrants && call.grants.length === 0) {
      await queueForKeys(new CallRequest(call, { guarded, guardsOnly, gaveWay: true }));
    }
  } catch (error) {
    stopWatching();
    await (session ? session.release(() => call.closeGrants()) : call.closeGrants());
    throw error;
  }
  const { plan, grants, reporter } = call;
  const owned = new TransactionGrants(grants);
  const transaction = new Transaction(
    request.database,
    session,
    owned,
    reporter.hookFailed,
    plan.origin !== 'statement' && !guardsOnly,
    plan.settings.readOnly,
  );
  const root = Gate.open(transaction);
  try {
    // BEGIN would undo the listeners' statements together with the transaction that keeps the guards.
    const announcesLate = session.control.keepsGuardsInTransaction;
    const listeners = announcesLate ? undefined : transaction.announce('beforeBegin');
    if (listeners) await listeners.then(() => transaction.forgetStatementsBeforeBegin());
    check(call.reliance.grants);
    await sendBegin(request, transaction, line);
    if (announcesLate) await transaction.announce('beforeBegin');
    const predecessor = grants[0]?.terms.predecessor;
    if (predecessor && !predecessor.raised) {
      await settlesWithin(new Promise((end) => predecessor.listen(end)), COMMIT_REPLY_MS);
    }
    if (grants.some(isNested)) await checkOuterGrants(grants);
    stopWatching();
    owned.startWith(call.reliedAtStart);
    transaction.abortOnLoss(owned.reliedAtStart);
    for (const inheritance of call.inheritances) inheritance.abortOnRevocation(transaction);
    if (transaction.aborted.raised) throw transaction.aborted.reason;
    return root;
  } catch (error) {
    stopWatching();
    if (error instanceof StandAside) await rollBack(root, error).then(() => session.release());
    else await abandon(root, error);
    throw error;
  }
}

function sendBegin(request: CallRequest, transaction: Transaction, line?: PlaceInLine): Promise<void> {
  const { call, database } = request;
  const { session, control } = transaction;
  // By itself, a statement would not have had the ORM's level for transactions.
  const ormLevel = call.plan.origin === 'statement' ? undefined : database.defaultIsolation;
  const { isolation = ormLevel, readOnly = false } = request.guardsOnly ? NO_SNAPSHOT : call.plan.settings;
  const grants = request.guarded ? unguardedOf(call, call.grants, database) : [];
  const keys = grants.map(({ key }) => key);
  // With a lease the guard is free, unless this call has been let in during its predecessor's COMMIT.
  const likelyBusy = call.plan.configuration.store
    ? grants[0]?.terms.predecessor?.raised === false
    : call.budget.contended;
  const guards = new GuardAttempts(session, false, likelyBusy);
  const inTurn = <T>(task: () => Promise<T>): Promise<T> => session.prepare(task);
  const attempt = (waitMs: number): Promise<GuardResult> => {
    if (transaction.failed.raised) throw transaction.failed.reason;
    const early = request.headStart?.takeAnswer();
    // A session that has guards already may have been evicted, and only an answer would say otherwise.
    if (!early && session.guarded.length === 0) session.heartbeat.heard(performance.now());
    return guards.attempt(grants, waitMs, (guard) => {
      const send = (): Promise<GuardResult> => control.begin({ isolation, readOnly, guard });
      return early?.then((result) => result ?? send()) ?? send();
    });
  };
  const wait = (): Promise<void> =>
    waitForGuards(request, { keys, guards, line, inTurn, attempt, held: () => guards.attach(grants) });
  if (keys.length > 0) return wait();
  return inTurn(() => attempt(0)).then((result) => (result === 'held' ? undefined : wait()));
}

/** The method has not run, so the keys and the caller need not wait for an attempt that is still under way. */
async function abandon(root: Scope, error: unknown): Promise<void> {
  const { transaction } = root;
  const underWay = transaction.session.mutex.locked;
  if (underWay) transaction.abort(error);
  const undone = rollBack(root, error).then(() => transaction.release());
  await (underWay ? transaction.grants.close() : undone);
  undone.catch(ignore);
}
