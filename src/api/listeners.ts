// The code that an ORM runs for a transaction, and waits for: subscribers, and the callback of its own transactions.
import type { Listeners } from '../contracts/host';
import { Call } from '../engine/call';
import { Context } from '../engine/context';
import type { Gate } from '../engine/gate';
import type { CallPlan } from '../engine/plan';
import { scopeAround } from '../engine/runner';
import { DeadlockError } from '../errors';
import type { Dispatch } from '../results/dispatch';
import { Timer } from '../support/clock';
import { LATE_WORK_MS } from '../support/limits';
import { onAbort } from '../support/on-abort';
import { start } from '../support/promises';
import { quote } from '../support/quote';
import { intercept } from './invoke';

const marked = new WeakMap<Context, Listeners>();
let intercepting = false;

export function runListeners<T>(listeners: Listeners, work: () => T): T {
  if (!intercepting) intercept((plan, next) => start(() => watchCall(plan, next)));
  intercepting = true;
  const context = new Context(Context.current(), undefined);
  context.end();
  context.markAs({
    foreign: listeners.hooks as { resource: object } | undefined,
    get running() {
      return listeners.running;
    },
    get transaction() {
      return (listeners.link as Gate | undefined)?.scope.transaction;
    },
  });
  marked.set(context, listeners);
  return context.run(work);
}

/** Those that the code belongs to, itself or through calls that pass the test. */
export function listenersAround(context: Context | undefined, test: (call: Call) => boolean): Listeners | undefined {
  const listeners = context && marked.get(context);
  if (listeners) return listeners;
  const call = context?.findCall();
  return call instanceof Call && test(call) ? listenersAround(call.caller, test) : undefined;
}

/** The key of the call that a transaction holds while it waits for the calling code, unless the call joins that one. */
function keyInWait(plan: CallPlan, caller: Context | undefined): string | undefined {
  const waiting = caller?.awaitedBy();
  if (!waiting?.length) return undefined;
  const around = scopeAround(plan, caller);
  const others = waiting.filter((transaction) => !(around?.live && around.transaction === transaction));
  return plan.keys.find((key) => others.some(({ grants }) => grants.find(key, plan.configuration.locks.space)));
}

function watchCall(plan: CallPlan, next: Dispatch): Promise<unknown> {
  const caller = Context.current();
  const key = keyInWait(plan, caller);
  return key === undefined ? next(plan) : watchOwnKey(plan, key, caller, next);
}

/** A call that nobody awaits gets the key once the listener has returned, so it is given a moment. */
function watchOwnKey(plan: CallPlan, key: string, caller: Context | undefined, next: Dispatch): Promise<unknown> {
  const { signal } = plan;
  const controller = new AbortController();
  const timer = new Timer(LATE_WORK_MS, () => keyInWait(plan, caller) && controller.abort(ownKey(plan, key)));
  const stopFollowing = signal && onAbort(signal, () => controller.abort(signal.reason));
  const work = (): unknown => (timer.clear(), plan.work());
  return next({ ...plan, work, signal: signal?.aborted ? signal : controller.signal }).finally(() => {
    timer.clear();
    stopFollowing?.();
  });
}

function ownKey({ method }: CallPlan, key: string): DeadlockError {
  const message =
    `${method} asks for ${quote(key)} in a subscriber or callback of the transaction that holds it, which waits for ` +
    "this call. Run it in afterCommit(); or, if that transaction was started by hand, pass its query runner as the " +
    'transaction option.';
  return new DeadlockError(message, { key });
}
