import { AsyncLocalStorage } from 'node:async_hooks';
import type { DatabaseHost } from '../../contracts/host';
import { DeadlockError, PropagationError } from '../../errors';
import { LATE_WORK_MS } from '../../support/limits';
import type { Mutex } from '../../support/mutex';
import { settlesWithin } from '../../support/promises';
import { STANDSTILL_MS } from './limits';

/** A transaction that was started on the shared runner. */
export interface HandStart {
  readonly connection: Mutex;
  open: boolean;
  /** The `performance.now()` at which its last statement ended. */
  activeAt: number;
}

const starts = new AsyncLocalStorage<HandStart>();

/** No callback encloses such a transaction, so it is tied to whatever the calling code does from here on. */
export function noteHandStart(connection: Mutex): HandStart {
  const start = { connection, open: false, activeAt: performance.now() };
  starts.enterWith(start);
  return start;
}

export function keptByHand(): PropagationError {
  return new PropagationError(
    'SQLite has one connection, and a transaction started by hand or by a migration still has it. To run inside that ' +
      "one, pass its query runner as the transaction option, or use the runner's manager.",
  );
}

/**
 * Whether the turn at the connection comes in time. Throws if its holder waits for the calling code. That cannot be
 * seen at once, since work that nobody awaits gets its turn in the end.
 */
export async function turnComesWithin(
  ms: number,
  turn: Promise<unknown>,
  connection: Mutex,
  host: DatabaseHost | undefined,
): Promise<boolean> {
  const start = starts.getStore();
  for (let waitedMs = LATE_WORK_MS; waitedMs <= ms; waitedMs += LATE_WORK_MS) {
    if (await settlesWithin(turn, LATE_WORK_MS)) return true;
    if (host?.isInListener?.()) {
      throw new DeadlockError(
        'SQLite has one connection, and the transaction that has it waits for the subscriber or callback that asks ' +
          "for it. Send statements through the event's manager, or run the work in afterCommit().",
      );
    }
    const idleMs = start?.open && start.connection === connection ? performance.now() - start.activeAt : 0;
    if (Math.min(waitedMs, idleMs) >= STANDSTILL_MS) throw keptByHand();
  }
  return false;
}
