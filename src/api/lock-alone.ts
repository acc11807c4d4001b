// A lock with no transaction of its own still protects the work of one: its caller's, or that of the same method.
import type { Propagation } from '../contracts/options';
import type { Configuration } from '../engine/configuration';
import { Context } from '../engine/context';
import type { CallPlan, KeySet } from '../engine/plan';
import { scopeAround } from '../engine/runner';
import type { Scope } from '../engine/transaction/scope';
import { inNamespace, unite } from './keys';

/** The transactional decorator below a lock, on the same method. */
export interface StackedOn {
  readonly configuration: Configuration;
  readonly propagation: Propagation | undefined;
}

/** `keys` have no namespace yet. */
export function followTransaction(plan: CallPlan, keys: KeySet, below: StackedOn | undefined): CallPlan {
  const caller = Context.current();
  const around = caller && !plan.findTransaction ? scopeAround(plan, caller) : undefined;
  const { namespace } = below?.configuration ?? configurationOf(around, caller) ?? plan.configuration;
  let followed = plan;
  // The other writers of that transaction's rows know the key by its name there.
  if (namespace !== plan.configuration.namespace && plan.given.database === undefined) {
    followed = { ...followed, ...unite(plan, inNamespace(keys, namespace)) };
  }
  if (below && isGuardedBy(below, plan)) followed = { ...followed, settings: { guard: false, ...plan.settings } };
  return below && around && leaves(below, around) ? { ...followed, propagation: 'NOT_SUPPORTED' } : followed;
}

function configurationOf(scope: Scope | undefined, caller: Context | undefined): Configuration | undefined {
  if (!scope) return undefined;
  const transactional = caller?.findCall((call) => !!call.plan.propagation && call.scope?.transaction === scope.transaction);
  return transactional?.plan.configuration;
}

/** Then the lock needs no guard of its own, and no warning that it lacks one. */
function isGuardedBy({ configuration, propagation }: StackedOn, plan: CallPlan): boolean {
  if (configuration !== plan.configuration || plan.settings.holdAtLeastMs) return false;
  const asked = propagation ?? configuration.defaults.propagation ?? 'REQUIRED';
  return configuration.database.usesGuard() && ['REQUIRED', 'REQUIRES_NEW', 'NESTED'].includes(asked);
}

/** Then the key must not go to the caller's transaction, whose writes the method would not see. */
function leaves({ configuration: { database, defaults }, propagation }: StackedOn, around: Scope): boolean {
  const asked = propagation ?? defaults.propagation;
  if (around.transaction.database.resource !== database.resource || database.singleConnection) return false;
  return asked === 'REQUIRES_NEW' || asked === 'NOT_SUPPORTED';
}
