import { batches } from '../batch/provider';
import type { TransactionLink } from '../contracts/connection';
import type { Database } from '../contracts/database';
import { configurationNamed, DEFAULT_NAME, type Configuration } from '../engine/configuration';
import { NO_KEYS, type CallPlan } from '../engine/plan';
import { realTransactions } from '../engine/provider';
import { run } from '../engine/runner';
import { PropagationError } from '../errors';
import { dispatchWithResults, type Dispatch } from '../results/dispatch';
import { isRecord } from '../support/check-options';
import { quote } from '../support/quote';
import { idempotencyOf } from './idempotency';
import { inNamespace } from './keys';
import { followTransaction, type StackedOn } from './lock-alone';
import { isSignal } from './option-rules';
import { NO_OPTIONS, valueOf, type Request } from './spec';

let dispatcher: Dispatch = (plan) => run(plan, plan.settings.batch ? batches : realTransactions);

/** Runs the plan with the transaction provider that it asks for. */
export function dispatch(plan: CallPlan): Promise<unknown> {
  return dispatchWithResults(plan, dispatcher);
}

/** Lets a module outside the core change plans, or give them a provider of its own. */
export function intercept(interceptor: (plan: CallPlan, next: Dispatch) => Promise<unknown>): void {
  const next = dispatcher;
  dispatcher = (plan) => interceptor(plan, next);
}

/** It always rejects, and never throws. */
export function invoke(request: Request): Promise<unknown> {
  try {
    return dispatch(planOf(request));
  } catch (error) {
    return Promise.reject(error);
  }
}

export function databaseNameOf(request: Request): unknown {
  const { database } = request.spec.options;
  return database === undefined ? DEFAULT_NAME : valueOf(database, request);
}

function configurationOf(request: Request): Configuration {
  const name = databaseNameOf(request);
  // A tenant that is missing must not fall into the default database.
  if (typeof name !== 'string') {
    throw new TypeError(`The database function of ${request.method} returned ${quote(name)}. Return a configured name.`);
  }
  return configurationNamed(name, request.method);
}

function transactionBelow(request: Request): StackedOn | undefined {
  const spec = request.spec.stackedOn;
  return spec && { configuration: configurationOf({ ...request, spec }), propagation: spec.options.propagation };
}

function planOf(request: Request): CallPlan {
  const { spec, method, self, args, work } = request;
  const { options, rules } = spec;
  const configuration = configurationOf(request);
  const signal = valueOf(options.signal, request) ?? undefined;
  if (signal !== undefined && !isSignal(signal)) {
    throw new TypeError(
      `The signal function of ${method} returned ${quote(signal)}. Return an AbortSignal or undefined.`,
    );
  }
  const { defaults, database } = configuration;
  const settings = options === NO_OPTIONS ? defaults : Object.assign({}, defaults, options);
  const { onBusy, transaction } = options;
  const keys = spec.keys?.(self, args, method);
  const locked = keys && inNamespace(keys, configuration.namespace);
  const plan: CallPlan = {
    origin: 'library',
    method,
    keys: locked?.keys ?? NO_KEYS,
    modes: locked?.modes,
    configuration,
    given: options,
    settings,
    propagation: spec.transactional ? (settings.propagation ?? 'REQUIRED') : undefined,
    lockTimeoutMs: spec.lockTimeoutMs ?? Infinity,
    rules,
    signal,
    findTransaction: transaction && (() => resolve(valueOf(transaction, request), database, method)),
    onBusy: onBusy && ((error) => onBusy.call(self, error, ...args)),
    idempotency: idempotencyOf(request, configuration, settings),
    work,
  };
  return keys && !spec.transactional ? followTransaction(plan, keys, transactionBelow(request)) : plan;
}

function resolve(handle: unknown, database: Database, method: string): TransactionLink | undefined {
  if (handle === undefined || handle === null) return undefined;
  if (isRecord(handle) && database.resolve) return database.resolve(handle);
  throw new PropagationError(
    `The transaction option of ${method} must be a TypeORM QueryRunner or EntityManager of its database.`,
  );
}
