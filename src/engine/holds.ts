// The ways to hold a key that need the database to keep a guard with no transaction.
import type { Database } from '../contracts/database';
import { warn } from '../events';
import type { Grant } from '../locks/grant';
import type { MinimumHold } from '../locks/minimum-hold';
import { isIdempotencyLock } from '../support/idempotency-lock';
import { quote } from '../support/quote';
import type { Configuration } from './configuration';
import type { CallPlan } from './plan';

/** Then the queue alone is all the exclusion that there can be. */
export function belongsToOneProcess({ singleConnection, address }: Database): boolean {
  return singleConnection === true && address === undefined;
}

const warnedOfOneProcess = new WeakSet<Configuration>();

/** For a key that has no guard in its own database. */
export function warnOfOneProcess({ configuration, settings, method }: CallPlan, key: string | undefined): void {
  if (configuration.store || settings.guard !== undefined || warnedOfOneProcess.has(configuration)) return;
  if (key === undefined || belongsToOneProcess(configuration.database)) return;
  warnedOfOneProcess.add(configuration);
  warn(
    `${method} locks ${quote(key)} with no transaction and no lock store, so its lock covers this process only. ` +
      'Set guard: true or configure locks: redisLocks(client). If one process is all that you run, set guard: false.',
  );
}

export function cannotKeepGuard({ method }: CallPlan, option: string): TypeError {
  return new TypeError(
    `${method} has ${option}, and its database cannot hold a key outside a transaction. That takes PostgreSQL, MySQL ` +
      'or MariaDB, an adapter with its guard on, and a transaction that was not started by hand. ' +
      'Otherwise configure locks: redisLocks(client), and leave out guard: true.',
  );
}

/**
 * Applies `holdAtLeastMs`, just before the method starts. With no lease, only the guard keeps other processes out.
 * Returns the holds on the keys that the call has not merely re-entered.
 */
export function startMinimumHolds(plan: CallPlan, grants: readonly Grant[], ms: number): MinimumHold[] {
  const { calls, closing } = plan.configuration;
  const own = grants.filter(
    ({ key, space }) => space !== undefined && plan.keys.includes(key) && !isIdempotencyLock(key),
  );
  const keepsGuard = ({ guard, terms }: Grant): boolean =>
    guard !== undefined && (!terms.lease || plan.settings.guard === true) && !belongsToOneProcess(guard.database);
  for (const grant of own) {
    const { root } = grant;
    if (keepsGuard(root) && !root.guard?.canKeepGuards) throw cannotKeepGuard(plan, 'holdAtLeastMs');
    if (plan.given.holdAtLeastMs && isGuardedOnlyInside(grant)) throw holdInsidePlainLock(plan, grant.key);
  }
  return own.flatMap(({ root, parent }) => {
    const hold = root.startMinimumHold();
    hold.extend(root.aloneSince + ms, keepsGuard(root), () => {
      calls.add();
      const stopListening = closing.listen(() => queueMicrotask(() => void hold.leaveToStore()));
      return () => (stopListening(), calls.done());
    });
    return parent ? [] : hold;
  });
}

function isGuardedOnlyInside(grant: Grant): boolean {
  const guard = grant.findGuard();
  return guard !== undefined && !grant.root.guard && !grant.root.terms.lease && !belongsToOneProcess(guard.database);
}

function holdInsidePlainLock({ method }: CallPlan, key: string): TypeError {
  return new TypeError(
    `${method} has holdAtLeastMs on ${quote(key)}, which a call around it holds for this process only. ` +
      'Give that call guard: true.',
  );
}
