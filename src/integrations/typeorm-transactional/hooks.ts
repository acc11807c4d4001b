import { hookReporter } from '../../api/hooks';
import { Context } from '../../engine/context';
import type { Scope } from '../../engine/transaction/scope';
import type { Transaction } from '../../engine/transaction/transaction';
import { isThenable } from '../../support/promises';
import { quote } from '../../support/quote';
import { currentCarrier, getTransactionalContext } from './context';
import { MESSAGES } from './errors';
import { HookSet, type HookEvent } from './hook-set';

const KEY = 'locked-transactional/hooks';

/** Where hooks go, and the innermost transaction at the time that was decided. */
interface Target {
  readonly hooks: HookSet;
  readonly transaction: Transaction | undefined;
}

const begunHere = new WeakSet<Transaction>();
/** For transactions that the root entry or TypeORM's own call began. */
const otherHooks = new WeakMap<Scope, HookSet>();

function innermostScope(): Scope | undefined {
  return Context.current()?.scopes.findLast(({ committed }) => !committed)?.effective;
}

/** Gives the running call, and those that join it, hooks of their own. */
export function collectHooks(hooks: HookSet): void {
  getTransactionalContext().set(KEY, { hooks, transaction: innermostScope()?.transaction } satisfies Target);
}

export function collectHooksOf(begun: Scope): void {
  // A member of a batch has only a savepoint, in a transaction that it shares.
  if (!begun.parent) begunHere.add(begun.transaction);
  collectHooks(HookSet.ofTransaction());
}

function hooksFor(scope: Scope | undefined): HookSet {
  const target = currentCarrier()?.context.get(KEY) as Target | undefined;
  if (target && (!scope || scope.transaction === target.transaction || begunHere.has(scope.transaction))) {
    return target.hooks;
  }
  if (!scope) throw new Error(currentCarrier() ? MESSAGES.noHooks : MESSAGES.noContext);
  const hooks = otherHooks.get(scope) ?? HookSet.ofTransaction();
  otherHooks.set(scope, hooks);
  return hooks;
}

function register(owner: string, event: HookEvent, hook: (...error: never[]) => unknown): void {
  if (typeof hook !== 'function') throw new TypeError(`${owner} needs a function, not ${quote(hook)}.`);
  const scope = innermostScope();
  const report = hookReporter(owner);
  hooksFor(scope).add(event, (...details) => {
    if (event === 'commit' && scope?.undone) return;
    try {
      const result = hook(...details);
      if (isThenable(result)) result.then(undefined, report);
    } catch (error) {
      report(error);
    }
  });
}

/** Runs the hook after the COMMIT and the release, once the caller has resumed. Throws outside a transactional call. */
export function runOnTransactionCommit(hook: () => void): void {
  register('runOnTransactionCommit', 'commit', hook);
}

/** Runs the hook after the ROLLBACK, with the error that caused it. Throws outside a transactional call. */
export function runOnTransactionRollback(hook: (error: Error) => void): void {
  register('runOnTransactionRollback', 'rollback', hook);
}

/** Runs the hook after the other hooks, with the error if there was one. Throws outside a transactional call. */
export function runOnTransactionComplete(hook: (error: Error | undefined) => void): void {
  register('runOnTransactionComplete', 'end', hook);
}
