import { setTimeout as sleep } from 'node:timers/promises';
import type { Database } from '../contracts/database';
import type { BusyError } from '../contracts/options';
import { LockAcquireError, LockQueueFullError, LockTimeoutError } from '../errors';
import { NO_GRANTS, Reliance } from '../locks/reliance';
import { failure, ignore, type Outcome, type Wait } from '../support/promises';
import { Call } from './call';
import type { Configuration } from './configuration';
import { Context, NO_SCOPES } from './context';
import type { Gate } from './gate';
import { compareLookalikes } from './lookalikes';
import { internalPlan, type CallPlan } from './plan';
import { actionFor, type Action } from './propagation';
import { realTransactions, type TransactionProvider } from './provider';
import { retryDelay } from './retry';
import { runAfterHooks } from './steps/complete';
import { join, joinInSavepoint } from './steps/join';
import { withoutTransaction } from './steps/without-transaction';
import { detach } from './storage';
import type { Scope } from './transaction/scope';
import type { Transaction } from './transaction/transaction';

/** Every decorator, function, ORM and integration comes through here. It always rejects, and never throws. */
export async function run(plan: CallPlan, provider: TransactionProvider): Promise<unknown> {
  const { configuration, signal } = plan;
  const caller = Context.current();
  const refusal = caller?.refusal();
  if (refusal) throw refusal;
  // Holders finish after close(), and so must the calls that they make.
  if (configuration.closed && plan.origin === 'library' && !caller?.running) {
    throw configuration.closedError(plan.keys[0]);
  }
  configuration.database.admit?.();
  configuration.calls.add();
  const reliance = new Reliance(caller?.reliedWithin(transactionJoinedAtOnce(plan, caller)) ?? NO_GRANTS);
  const chain = caller && reliance.grants.length > 0 ? [...caller.transactions(), ...caller.hidden()] : NO_SCOPES;
  try {
    for (let attempt = 1; ; attempt += 1) {
      if (signal?.aborted) throw signal.reason;
      let around = scopeAround(plan, caller);
      for (let pending; (pending = (around ?? caller?.scopes.at(-1))?.outcomePending());) {
        await pending;
        around = scopeAround(plan, caller);
      }
      const action = actionFor(plan.propagation ?? 'SUPPORTS', around !== undefined, plan.method);
      if (!around && needsFileName(plan)) await inFirstTransaction(configuration, ignore);
      const identified = around ? undefined : identify(configuration, caller, plan.keys.length > 0);
      if (identified) await identified;
      const call = new Call(plan, caller, reliance, chain);
      let outcome: Outcome<unknown>;
      try {
        outcome = await (action === 'begin' ? provider.run(call) : runWithin(call, action, around));
      } catch (error) {
        outcome = failure(error);
      }
      call.takePermit()?.release();
      call.endInheritance(outcome);
      const delayMs = outcome.failed && action === 'begin' ? retryDelay(call, attempt, outcome.error) : undefined;
      const released = delayMs === undefined ? reliance.drop() : call.cancelMinimumHolds();
      if (released) await released;
      if (call.ownScope?.hooks.size) await runAfterHooks(call.ownScope, caller, outcome, call.reporter);
      if (!outcome.failed) return outcome.value;
      const { error } = outcome;
      if (!call.started) reportRefusal(call, error);
      if (!call.started && plan.onBusy && isBusy(error)) return await (void reliance.drop(), plan.onBusy(error));
      if (delayMs === undefined) throw error;
      if (call.reporter.heard) call.reporter.emit({ type: 'retried', attempt, delayMs, error });
      await sleep(delayMs);
    }
  } finally {
    void reliance.drop();
    configuration.calls.done();
  }
}

function transactionJoinedAtOnce(plan: CallPlan, caller: Context): Transaction | undefined {
  const { propagation, findTransaction, configuration } = plan;
  const scope = caller.scopeOf(configuration.database.resource);
  const leaves = findTransaction !== undefined || propagation === 'REQUIRES_NEW' || propagation === 'NOT_SUPPORTED';
  return scope?.live && !leaves && !scope.outcomePending() ? scope.transaction : undefined;
}

function runWithin(call: Call, action: Action, around: Scope | undefined): Promise<Outcome<unknown>> {
  if (action === 'suspend' || !around) return withoutTransaction(call, around);
  return action === 'savepoint' ? joinInSavepoint(call, around) : join(call, around);
}

/** The scope that the call is made in: that of the transaction it was given, unless that has committed, or else the chain's. */
export function scopeAround(plan: CallPlan, caller: Context | undefined): Scope | undefined {
  const given = (plan.findTransaction?.() as Gate | undefined)?.scope.effective;
  if (given && !given.committed) return given;
  const scope = caller?.scopeOf(plan.configuration.database.resource);
  if (plan.propagation || scope?.live) return scope;
  // A lock alone starts no transaction, and lasts as long as whichever one it is taken in.
  return plan.given.database === undefined ? caller?.scopes.findLast(({ live }) => live)?.effective : undefined;
}

/** Work must know whether a guard around it is in its own database, and a call with keys the same of a transaction. */
export function identify(configuration: Configuration, caller: Context | undefined, hasKeys = false): Wait {
  if (!caller) return undefined;
  const { database } = configuration;
  const describe = (): unknown => Context.current()?.scopeOf(database.resource)?.transaction.control.describeServer?.();
  const askOwn = (): Promise<string | undefined> =>
    inFirstTransaction(configuration, describe) as Promise<string | undefined>;
  if (!lacksIdentity(database, caller, hasKeys)) return compareLookalikes(database, caller, askOwn);
  return inFirstTransaction(configuration, ignore).then(() => compareLookalikes(database, caller, askOwn));
}

function lacksIdentity(database: Database, caller: Context, hasKeys: boolean): boolean {
  if (database.identity !== null) return false;
  const mayBeSame = (other?: Database): boolean =>
    Boolean(other?.identity || (other?.singleConnection && database.singleConnection));
  if (caller.relied.some((grant) => mayBeSame(grant.findGuard()?.database))) return true;
  return hasKeys && caller.transactions().some(({ transaction }) => mayBeSame(transaction.database));
}

/** A file needs a guard that SQLite cannot keep, and a database in memory needs none. */
function needsFileName({ settings, keys, configuration: { database } }: CallPlan): boolean {
  return settings.guard === true && keys.length > 0 && database.singleConnection === true && database.identity === null;
}

function inFirstTransaction(configuration: Configuration, work: () => unknown): Promise<unknown> {
  const plan = internalPlan(configuration, 'statement', 'a first connection', work);
  // A caller may have SQLite's write lock.
  const settings = { ...plan.settings, readOnly: configuration.database.singleConnection };
  return detach(() => run({ ...plan, settings }, realTransactions));
}

function isBusy(error: unknown): error is BusyError {
  return (error instanceof LockTimeoutError && error.status === 429) || error instanceof LockQueueFullError;
}

function reportRefusal({ reporter, budget, plan }: Call, error: unknown): void {
  if (!reporter.heard) return;
  const durationMs = budget.elapsedMs;
  if (isBusy(error)) reporter.emit({ type: 'timedOut', durationMs, error });
  else if (error instanceof LockAcquireError || plan.signal?.aborted) {
    reporter.emit({ type: 'acquireFailed', durationMs, error });
  }
}
