import type { DatabaseHost, OrmHooks } from '../../contracts/host';
import { isThenable } from '../../support/promises';
import { linkOf, type Runner } from './runner';

/** Runs code that the runner's transaction waits for. `awaited` picks what it waits for, if that is not the result. */
export function listen<T>(
  host: DatabaseHost | undefined,
  runner: Runner,
  hooks: OrmHooks | undefined,
  work: () => T,
  awaited: (result: T) => unknown = (result) => result,
): T {
  if (!host?.runListeners) return work();
  const listeners = {
    hooks,
    running: true,
    get link() {
      return linkOf(runner);
    },
  };
  const returned = (): void => void (listeners.running = false);
  let pending: unknown;
  try {
    const result = host.runListeners(listeners, work);
    pending = awaited(result);
    return result;
  } finally {
    if (isThenable(pending)) pending.then(returned, returned);
    else returned();
  }
}
