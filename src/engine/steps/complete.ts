import { TransactionTimeoutError } from '../../errors';
import { failure, start, type Outcome, type Wait } from '../../support/promises';
import type { Call } from '../call';
import { Context } from '../context';
import { isAskedFor } from '../plan';
import type { Reporter } from '../reporter';
import { commit, rollBack } from '../transaction/completion';
import type { Scope } from '../transaction/scope';
import { RowWaitWatch } from './row-wait';

/** The method, the `beforeCommit` hooks, COMMIT or ROLLBACK, and the release. Never rejects. */
export function complete(call: Call, root: Scope): Promise<Outcome<unknown>> {
  const { transaction } = root;
  const { reporter, grants, plan } = call;
  transaction.grants.onClosed(reporter.acquired(call.budget, grants, plan.settings.longHoldMs));
  const context = call.enter(root);
  const rowWait = RowWaitWatch.start(call, transaction);
  // The ORM's own listeners run in the context too.
  return context.run(async () => {
    let outcome: Outcome<unknown> | undefined;
    try {
      outcome = await performIn(root, call, context, () => transaction.announce('afterBegin'));
      await commitIn(context, call, root);
      reporter.completed(transaction, 'committed', undefined);
    } catch (thrown) {
      const error = transaction.state === 'unknown' ? thrown : (rowWait?.deadlock ?? thrown);
      await rollBack(root, error);
      reporter.completed(transaction, root.completion, error);
      // The work of a replay was stored long ago, whatever becomes of this transaction.
      if (!outcome || !call.replayed) outcome = failure(error);
    }
    rowWait?.stop();
    await transaction.release();
    return outcome;
  });
}

/** Ends the context. The ORM's listeners count as part of the method, so one that is given up on keeps it. */
function commitIn(context: Context, call: Call, root: Scope): Promise<void> {
  const end = (): void => context.end();
  let listening: Wait;
  const committed = commit(root, {
    awaitListeners: (listeners) => root.unlessAborted((listening = listeners)),
    workEnded: () => (end(), call.refuseOutlastingWrites()),
    commitSent: () => letNextIn(call, root),
  });
  return committed.catch((error: unknown) => {
    if (listening && root.transaction.aborted.raised) listening.then(end, end);
    else end();
    throw error;
  });
}

/**
 * Runs the method and the `beforeCommit` hooks of an outermost scope. Rejects as soon as they are given up on, and
 * then ends the context only when they do end: until then their code relies on the grants that were lost. The time
 * limit lasts until the context ends, so it covers the statements that nobody has awaited.
 */
export async function performIn(
  scope: Scope,
  call: Call,
  context: Context,
  prepare: () => Wait,
): Promise<Outcome<unknown>> {
  const { settings, configuration } = call.plan;
  const { timeoutMs = Infinity } = settings;
  const deadline = timeoutMs === Infinity ? Infinity : performance.now() + timeoutMs;
  const timer = timeoutMs === Infinity ? undefined : setTimeout(() => scope.abort(timedOut(call)), timeoutMs);
  if (timer) {
    scope.transaction.limitTo(deadline);
    context.ended.listen(() => clearTimeout(timer));
  }
  const working = start(() => {
    const prepared = prepare();
    return prepared || configuration.onBegin ? performAfter(prepared, scope, call) : call.perform(scope);
  });
  try {
    const outcome = await scope.unlessAborted(working);
    // A method that blocks the event loop keeps the timer from firing.
    if (timer && performance.now() > deadline) throw abortLate(scope, call);
    return outcome;
  } catch (error) {
    const end = (): void => context.end();
    working.then(end, end);
    clearTimeout(timer);
    throw error;
  }
}

async function performAfter(prepared: Wait, scope: Scope, call: Call): Promise<Outcome<unknown>> {
  const { onBegin } = call.plan.configuration;
  if (prepared) await prepared;
  if (onBegin && isAskedFor(call.plan)) await onBegin();
  if (scope.failed.raised) throw scope.endedError();
  return await call.perform(scope);
}

/** After the release: outside the transaction, and outside any that it had suspended. */
export async function runAfterHooks(
  scope: Scope,
  caller: Context | undefined,
  outcome: Outcome<unknown>,
  reporter: Reporter,
): Promise<void> {
  const { completion, hooks, transaction } = scope;
  const cause = completion !== 'committed' && outcome.failed ? outcome.error : undefined;
  const context = new Context(caller, undefined, transaction.database.resource);
  await context.run(() => hooks.runAfter(completion, cause, reporter.hookFailed));
  context.end();
}

export function timedOut({ plan: { method, settings, keys } }: Call): TransactionTimeoutError {
  const message = `${method} ran past its timeoutMs of ${settings.timeoutMs} and was rolled back. Shorten its work, or raise timeoutMs.`;
  return new TransactionTimeoutError(message, { key: keys[0] });
}

function abortLate(scope: Scope, call: Call): TransactionTimeoutError {
  const error = timedOut(call);
  scope.abort(error);
  return error;
}

/** With COMMIT on its way, the next waiter may get its connection and queue at the guard, which keeps the two apart. */
export function letNextIn({ plan }: Call, { transaction }: Scope): void {
  const { owned } = transaction.grants;
  const grant = owned.length === 1 ? owned[0] : undefined;
  if (!grant || grant.parent || grant.stands || grant.needed || grant.guard !== transaction.session) return;
  plan.configuration.locks.queueOf(grant)?.overlap(grant, transaction.database.resource);
}
