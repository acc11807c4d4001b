// A subscriber runs while its transaction's gate is shut or busy, so its statements need a way past that.
import { AsyncLocalStorage } from 'node:async_hooks';
import type { TransactionLink } from '../../contracts/connection';
import type { DatabaseHost } from '../../contracts/host';
import type { Wait } from '../../support/promises';
import { admitPastGate } from '../base/statements';
import type { Runner } from './runner';

interface Pass {
  runner: Runner | undefined;
  readonly to: 'own connection' | 'pool';
  /** Under a lock, it spares no check to a call that is made after this. */
  readonly since: number;
}

// Costs nothing until a subscriber or an unknown driver makes use of it.
const passes = new AsyncLocalStorage<Pass>();

let admitted: Runner | undefined;

/**
 * Lets the statements that `work` sends on the runner past the transaction's gate, where they would wait for it.
 * `unfinished` makes the pass last until something that `work` has begun is over.
 */
export async function withPass<T>(
  runner: Runner,
  work: () => Promise<T>,
  to: Pass['to'] = 'own connection',
  unfinished?: () => Wait,
  since = performance.now(),
): Promise<T> {
  const pass: Pass = { runner, to, since };
  try {
    return await passes.run(pass, work);
  } finally {
    for (let wait; (wait = unfinished?.());) await wait;
    pass.runner = undefined;
  }
}

/** For the subscribers of a query. Their transaction is open, so all their statements under a lock are checked. */
export function withCheckedPass<T>(runner: Runner, work: () => Promise<T>): Promise<T> {
  return withPass(runner, work, 'own connection', undefined, -Infinity);
}

export function hasPass(runner: Runner, to: Pass['to'] = 'own connection'): boolean {
  const pass = passes.getStore();
  return pass?.runner === runner && pass.to === to;
}

/** After a commit, a call that the subscriber has made uses the runner as it would any other of an ended transaction. */
export function mayUsePass(runner: Runner, link: TransactionLink, host: DatabaseHost | undefined): boolean {
  if (!hasPass(runner)) return false;
  return link.state !== 'committed' || !isInNewCall(host) || !(host?.isUnderLock() || host?.current());
}

/** For a statement that does not wait at the gate. Only the subscriber's own code goes unchecked, not a locked call in it. */
export function admitUngated(runner: Runner, link: TransactionLink, sql: string, host: DatabaseHost | undefined): void {
  if (!hasPass(runner) || isInNewLockedCall(host)) admitPastGate(link, sql, host);
}

/** Calls one of TypeORM's own methods for a statement that has been let through. */
export function sendAdmitted<T>(runner: Runner, send: () => T): T {
  const outer = admitted;
  admitted = runner;
  try {
    return send();
  } finally {
    admitted = outer;
  }
}

/** True only until that method first awaits something. */
export function isSendingAdmitted(runner: Runner): boolean {
  return admitted === runner;
}

export function isInNewLockedCall(host: DatabaseHost | undefined): host is DatabaseHost {
  return isInNewCall(host) && Boolean(host?.isUnderLock());
}

function isInNewCall(host: DatabaseHost | undefined): boolean {
  return (host?.callStartedAt?.() ?? -Infinity) > (passes.getStore()?.since ?? Infinity);
}
