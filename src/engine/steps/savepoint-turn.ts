import { DeadlockError } from '../../errors';
import type { Grant } from '../../locks/grant';
import { UNPROVEN_JAM_MS } from '../../support/limits';
import { ignore, settlesWithin } from '../../support/promises';
import type { Scope } from '../transaction/scope';
import type { CallRequest } from './lock-request';

/** Waits for the parallel savepoints of the scope. One of them may be awaiting this call, which only its silence shows. */
export async function awaitSavepointTurn(request: CallRequest, scope: Scope): Promise<Grant> {
  const turn = scope.savepointQueue.acquire(request, false);
  if (!(turn instanceof Promise)) return turn;
  const { plan, selfWaitMs } = request.call;
  const limitMs = Math.max(selfWaitMs, UNPROVEN_JAM_MS);
  for (let leftMs = limitMs; leftMs > 0; leftMs = limitMs - scope.transaction.session.idleMs) {
    if (await settlesWithin(turn, leftMs)) return turn;
  }
  turn.then((grant) => grant.close(), ignore);
  throw new DeadlockError(
    `${plan.method} waits for a parallel savepoint, and their transaction has sent no statement for ${limitMs} ms. ` +
      'Do not let one savepoint await another, as through a cached promise. If that one is only slow, raise waitMs.',
  );
}
