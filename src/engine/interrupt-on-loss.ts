import type { Grant } from '../locks/grant';
import { Timer } from '../support/clock';
import { ASK_AGAIN_MS, ROLLBACK_MS } from '../support/limits';
import { settlesWithin, start, type Wait } from '../support/promises';

/**
 * For a write that commits by itself, and could do so after its key has gone to another. A cancellation may come too
 * early, or hit a statement ahead of it, so it is repeated for a lease. Returns the function to call when the write has
 * ended. Wait for what that returns, or the connection's next statement could be hit.
 */
export function interruptOnLoss(
  onLoss: (listener: (lost: Grant) => void) => () => void,
  send: () => Promise<unknown>,
): () => Wait {
  let ended = false;
  let sent: Wait;
  let timer: Timer | undefined;
  const repeatUntil = (deadline: number): void => {
    sent = settlesWithin(start(send), ROLLBACK_MS).then(() => {
      if (!ended && performance.now() < deadline) timer = new Timer(ASK_AGAIN_MS, () => repeatUntil(deadline), false);
    });
  };
  const stop = onLoss(({ leaseMs }) => void (sent ?? repeatUntil(performance.now() + leaseMs)));
  return () => {
    ended = true;
    timer?.clear();
    stop();
    return sent;
  };
}
