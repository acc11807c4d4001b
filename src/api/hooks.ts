import type { Completion } from '../contracts/connection';
import { configurations, DEFAULT_NAME } from '../engine/configuration';
import { Context } from '../engine/context';
import { detach } from '../engine/storage';
import { runAfterHook, type Hook, type HookKind } from '../engine/transaction/hooks';
import { publish } from '../events';
import { refuseSecondCopy } from '../support/copies';
import { isThenable } from '../support/promises';
import { quote } from '../support/quote';
import { DeferredHooks } from './orm-hooks';

function register(kind: HookKind, hook: Hook): void {
  if (typeof hook !== 'function') throw new TypeError(`${kind} needs a function, not ${quote(hook)}.`);
  const context = Context.current();
  // It would run at once, in the middle of the other copy's transaction.
  if (configurations.size === 0) refuseSecondCopy();
  const scope = context?.scopes.findLast(({ transaction, committed }) => transaction.open || !committed);
  const deferred = DeferredHooks.around(context);
  if (deferred) return deferred.add(kind, hook);
  if (scope?.transaction.open) return scope.hooks.add(kind, hook, scope.effective);
  if (scope?.undone) return;
  const report = hookReporter(kind);
  const watch = (result: unknown): PromiseLike<unknown> | undefined =>
    isThenable(result) ? result.then(undefined, report) : undefined;
  if (kind === 'beforeCommit') {
    const running = scope ? undefined : watch(hook());
    // It belongs to the method, so it has the method's keys.
    if (running && context?.relied.length) context.findCall()?.waitFor(running);
    return;
  }
  // The method may still be running. The hook must neither rely on keys that it has lost, nor work beside it under one.
  const around = scope ? context?.callerOf(scope.transaction) : context;
  const caller = !scope && around?.relied.length ? undefined : around;
  const outside = new Context(caller, undefined, scope?.transaction.database.resource);
  outside.end();
  try {
    // A lazy query takes the context in which it is first awaited.
    void outside.run(() => watch(runAfterHook(kind, hook, scope?.completion ?? 'committed', scope?.transaction.failed.reason)));
  } catch (error) {
    report(error);
  }
}

/** Where the failure of a hook goes that the calling code registers. */
export function hookReporter(owner: string, database = DEFAULT_NAME): (error: unknown) => void {
  const reporter = Context.current()?.reporter;
  if (reporter) return reporter.hookFailed;
  return (error) => {
    const event = { type: 'hookFailed', error, database, method: owner, keys: [], callId: 0 } as const;
    detach(() => publish(configurations.get(database)?.onEvent, event));
  };
}

/** Runs the hook in the transaction, just before its COMMIT. If it throws, the transaction rolls back. */
export function beforeCommit(hook: () => unknown): void {
  register('beforeCommit', hook);
}

/** Runs the hook after the outermost COMMIT and the release, before the caller resumes. With no transaction, at once. */
export function afterCommit(hook: () => unknown): void {
  register('afterCommit', hook);
}

/** Runs the hook after the ROLLBACK and the release, with the error that caused it. With no transaction, never. */
export function afterRollback(hook: (error: unknown) => unknown): void {
  register('afterRollback', hook);
}

/** Runs the hook after the release, however the transaction ended. With no transaction, at once. */
export function afterCompletion(hook: (completion: Completion, error: unknown) => unknown): void {
  register('afterCompletion', hook);
}
