import { DeadlockError, PropagationError } from '../../errors';
import { isSameDatabase } from '../../locks/guard';
import { Timer } from '../../support/clock';
import { DEADLOCK_CHECK_MS, LATE_WORK_MS } from '../../support/limits';
import { both, ignore, settlesWithin, type Outcome, type Wait } from '../../support/promises';
import { quote } from '../../support/quote';
import type { Call } from '../call';
import { Savepoint } from '../transaction/savepoint';
import type { Scope } from '../transaction/scope';
import { performOrGiveUp } from './give-up';
import { CallRequest } from './lock-request';
import { takeKeysInTransaction } from './take-keys-in-transaction';
import { awaitSavepointTurn } from './turns';

/** Runs a call in a transaction that is open, which then waits for it and keeps its keys. */
export async function join(call: Call, scope: Scope, savepoint?: () => Savepoint): Promise<Outcome<unknown>> {
  if (!scope.live) throw scope.endedError();
  const { keys, given, rules } = call.plan;
  if (keys.length > 0 && call.plan.settings.guard) refuseOtherDatabase(call, scope);
  call.join(scope);
  scope.calls.add();
  for (const grant of call.reliance.grants) grant.useIn(scope.transaction.database);
  for (const inheritance of call.inheritances) inheritance.abortOnRevocation(scope.transaction);
  const hasKeys = keys.length > 0 || call.reliance.grants.length > 0 || scope.grants.late.length > 0;
  const stopWatching = hasKeys ? keepKeysAfterRollback(call, scope) : ignore;
  try {
    if (call.caller?.awaitedBy().length && (savepoint || keys.some((key) => !scope.grants.owns(key))))
      await awaitOwnStatement(call, scope);
    if (given.isolation && rules.checksIsolation) await refuseOtherIsolation(call, scope);
    if (savepoint || keys.length > 0) await takeTurns(call, scope, savepoint !== undefined);
    // No key has been kept for a method that would start after a rollback.
    if (!scope.live) throw scope.endedError();
    return await (savepoint ? performInSavepoint(call, savepoint()) : performJoined(call, scope));
  } finally {
    stopWatching();
    scope.grants.noteEnded(call.grants);
    // Before the transaction goes on, which would otherwise keep its guards for this call.
    const released = letGo(call);
    scope.calls.done();
    if (released) await released;
  }
}

export function joinInSavepoint(call: Call, scope: Scope): Promise<Outcome<unknown>> {
  return join(call, scope, () => new Savepoint(scope));
}

function letGo(call: Call): Wait {
  return both(call.closeGrants(), call.reliance.drop());
}

/** A call whose transaction has rolled back under it keeps the keys only long enough to clean up, as with an audit. */
function keepKeysAfterRollback(call: Call, scope: Scope): () => void {
  let timer: Timer | undefined;
  const stop = scope.grants.closed.listen(() => (timer = new Timer(LATE_WORK_MS, () => void letGo(call), false)));
  // Until now the transaction has kept these for it. See `Context.reliedWithin`.
  const stopAdding = scope.onFailed(() => call.started && call.reliance.add(scope.grants.settled()));
  return () => (stop(), stopAdding(), timer?.clear());
}

async function takeTurns(call: Call, scope: Scope, inSavepoint: boolean): Promise<void> {
  const locks = call.plan.keys.length > 0;
  const request = new CallRequest(call, { guarded: locks && scope.transaction.database.usesGuard() });
  // A rollback ends its wait, so its method will never run, and no key is kept for it.
  const stopListening = scope.onFailed(() => void call.reliance.drop());
  try {
    if (inSavepoint) call.addGrant(await awaitSavepointTurn(request, scope));
    if (locks) await takeKeysInTransaction(request, scope);
  } finally {
    stopListening();
  }
}

/** A query's subscriber runs while that query has the connection, which a savepoint and a new guard need. */
async function awaitOwnStatement({ caller, plan, selfWaitMs }: Call, { transaction }: Scope): Promise<void> {
  const isAwaited = (): boolean => caller?.awaitedBy().includes(transaction) ?? false;
  if (!isAwaited()) return;
  const isFree = await settlesWithin(transaction.session.mutex.drained(), Math.max(selfWaitMs, DEADLOCK_CHECK_MS));
  if (isFree || !isAwaited()) return;
  const message =
    `${plan.method} needs its transaction's connection, and runs in a subscriber of the query that has it. ` +
    'Run it in beforeCommit() or afterCommit().';
  throw new DeadlockError(message, { key: plan.keys[0] });
}

/** A lock alone joins any transaction, and its key would get that one's guard. */
function refuseOtherDatabase({ plan: { method, keys, configuration } }: Call, { transaction }: Scope): void {
  if (isSameDatabase(transaction.database, configuration.database)) return;
  const message =
    `${method} has guard: true and was called in a transaction of another database, so it is not clear which is to ` +
    `hold the key. Name it with the database option, as in database: ${quote(configuration.name)}.`;
  throw new PropagationError(message, { key: keys[0] });
}

async function refuseOtherIsolation({ plan }: Call, scope: Scope): Promise<void> {
  const { isolation } = plan.settings;
  const actual = await scope.exclusive(() => scope.transaction.control.isolation());
  if (actual === isolation) return;
  throw new PropagationError(
    `${plan.method} asks for isolation ${isolation} but would join a ${actual} transaction. ` +
      "Set that isolation on the outermost call, or use propagation 'REQUIRES_NEW'.",
  );
}

async function performJoined(call: Call, scope: Scope): Promise<Outcome<unknown>> {
  const context = call.enter(scope);
  const { propagation, rules, method, keys, lockTimeoutMs } = call.plan;
  const timed = lockTimeoutMs < Infinity;
  try {
    const outcome = await (timed ? performOrGiveUp(call, context, scope) : context.run(() => call.perform()));
    // Its work has been undone under it.
    if (!scope.live && !outcome.failed && rules.sharesFailure) throw scope.endedError();
    return outcome;
  } catch (error) {
    const marks = propagation && rules.sharesFailure;
    if (marks) scope.markRollbackOnly(`${method}, which had joined it, threw`, error);
    if (marks || keys.length > 0) context.leaveLateWorkTo(scope.undoneScopeForLateWork());
    throw error;
  } finally {
    if (!timed) context.end();
  }
}

function performInSavepoint(call: Call, savepoint: Savepoint): Promise<Outcome<unknown>> {
  const context = call.enter(savepoint);
  return context.run(async () => {
    try {
      await savepoint.open();
      if (!savepoint.live) throw savepoint.endedError();
      const outcome = await call.perform(savepoint);
      await savepoint.release();
      return outcome;
    } catch (error) {
      await savepoint.undo(error);
      throw error;
    } finally {
      context.end();
    }
  });
}
