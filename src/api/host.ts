import type { TransactionLink } from '../contracts/connection';
import type { DatabaseHost, NativeTransactionOptions } from '../contracts/host';
import { adopt } from '../engine/adopt';
import { autocommit } from '../engine/autocommit';
import { BUILT_IN_SETTINGS, type Configuration } from '../engine/configuration';
import { Context } from '../engine/context';
import { internalPlan, STANDARD_RULES, type CallPlan } from '../engine/plan';
import { awaitSpareConnection } from '../engine/spare-connection';
import { admitForeignRead, admitForeignWrite, noteForeignRead, watchKeys } from '../engine/statement-rules';
import { detach } from '../engine/storage';
import type { Scope } from '../engine/transaction/scope';
import { start } from '../support/promises';
import { hookReporter } from './hooks';
import { dispatch } from './invoke';
import { runListeners } from './listeners';
import { openTransaction } from './open-transaction';
import { DeferredHooks } from './orm-hooks';

/** What one configuration offers its ORM adapter. */
export function hostFor(configuration: Configuration): DatabaseHost {
  const { resource } = configuration.database;
  const current = (): TransactionLink | undefined => Context.current()?.scopeOf(resource)?.transaction.link;
  return {
    current,
    isInsideTransaction: () =>
      Context.current()
        ?.transactions()
        .some(({ transaction }) => transaction.database.resource === resource) ?? false,
    isUnderLock: () => Boolean(Context.current()?.relied.length),
    followsLockedRollback() {
      const scope = Context.current()?.scopeOf(resource);
      return scope !== undefined && !scope.live && scope.grants.relied.length > 0;
    },
    callStartedAt: () => Context.current()?.findCall()?.startedAt,
    checksStatements() {
      const context = Context.current();
      if (!context) return false;
      if (context.relied.length > 0 || context.refusal()) return true;
      return context.keepers(resource).length > 0 || context.locksRowsIn(configuration.database);
    },
    autocommit: (statement) => autocommit(configuration, statement),
    detach: (work) => (Context.current() ? detach(work) : work()),
    awaitSpareConnection() {
      const context = Context.current();
      return context && awaitSpareConnection(configuration, context);
    },
    transact<T>(options: NativeTransactionOptions, work: (link: TransactionLink) => PromiseLike<T>) {
      const plan = ormPlan(configurationOfCaller(resource) ?? configuration, options, () => {
        const link = current() as TransactionLink;
        return outer ? runInScope(outer, () => work(link)) : work(link);
      });
      // Only the callback's manager is in an independent transaction. Repositories that moved there would wait for
      // ever on rows that the outer one has written.
      const outer = plan.propagation === 'REQUIRES_NEW' ? Context.current()?.scopeOf(resource) : undefined;
      return dispatch(plan) as Promise<T>;
    },
    begin(options) {
      return openTransaction(this, options);
    },
    adopt: (connection, fresh, snapshotAt = -Infinity) => adopt(configuration, connection, fresh ? Infinity : snapshotAt),
    foreignWrite(transaction) {
      const context = Context.current();
      if (context) for (const grant of context.relied) admitForeignWrite(context, grant, transaction);
    },
    foreignRead(snapshot, transaction) {
      const context = Context.current();
      if (context && transaction) noteForeignRead(context, transaction);
      return context && admitForeignRead(context, context.relied, configuration.database, snapshot);
    },
    watchKeys: () => watchKeys(Context.current()),
    deferHooks: () => new DeferredHooks(resource, (error) => hookReporter('a subscriber', configuration.name)(error)),
    runListeners,
    isInListener: () => Context.current()?.awaitedBy().some(({ database }) => database.resource === resource) ?? false,
  };
}

/** The work stays part of the running call, and relies on its grants. Only its statements go to another scope. */
function runInScope<T>(scope: Scope, work: () => PromiseLike<T>): Promise<T> {
  const context = new Context(Context.current(), undefined, scope.transaction.database.resource, scope);
  return context.run(() => start(work)).finally(() => context.end());
}

/** The plan of the innermost decorator or function that is running. */
export function decoratedPlan(): CallPlan | undefined {
  return Context.current()?.findCall(({ plan }) => plan.origin === 'library')?.plan;
}

/** Of the configurations that share a resource, that of the call around the code, so that its tenant's settings apply. */
function configurationOfCaller(resource: object): Configuration | undefined {
  return Context.current()?.findCall(({ plan }) => plan.configuration.database.resource === resource)?.plan.configuration;
}

/** The ORM's own transaction call follows the rules of the innermost decorator. */
function ormPlan(
  configuration: Configuration,
  { within, plain, ...options }: NativeTransactionOptions,
  work: () => unknown,
): CallPlan {
  const decorated = decoratedPlan();
  const rules = decorated?.rules ?? STANDARD_RULES;
  const propagation = within || configuration.database.singleConnection ? 'NESTED' : rules.ormTransaction;
  const given: CallPlan['given'] = {
    ...(propagation === 'REQUIRES_NEW' && { waitMs: decorated?.settings.waitMs }),
    ...Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined)),
    noRollbackFor: [],
  };
  return {
    ...internalPlan(configuration, plain ? 'plain' : 'orm', 'transaction()', work),
    given,
    settings: Object.assign({}, plain ? BUILT_IN_SETTINGS : configuration.defaults, given),
    propagation,
    rules,
    findTransaction: within && (() => within),
  };
}
