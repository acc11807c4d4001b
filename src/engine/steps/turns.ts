// Waits for a parallel call that have no time limit. That call may be awaiting the waiter, which only its silence shows.
import { DeadlockError } from '../../errors';
import type { Grant } from '../../locks/grant';
import { UNPROVEN_JAM_MS } from '../../support/limits';
import { ignore, settlesWithin } from '../../support/promises';
import type { Call } from '../call';
import type { Scope } from '../transaction/scope';
import type { CallRequest } from './lock-request';

/** The call that has last had its turn inside a grant. */
const lastInside = new WeakMap<Grant, Call>();

export function awaitSavepointTurn(request: CallRequest, scope: Scope): Grant | Promise<Grant> {
  const turn = scope.savepointQueue.acquire(request, false);
  return turn instanceof Promise ? unlessStandstill(turn, request.call, () => scope) : turn;
}

/** For a call that joins no transaction. The ORM's `save()` has no `waitMs`. */
export function awaitKeyTurn(request: CallRequest, within: Grant): Grant | Promise<Grant> {
  const { call } = request;
  const turn = call.plan.configuration.locks.acquire(request, within.key, within);
  const note = (grant: Grant): Grant => (lastInside.set(within, call), grant);
  if (!(turn instanceof Promise)) return note(turn);
  const isLimited = call.plan.settings.waitMs < Infinity;
  return (isLimited ? turn : unlessStandstill(turn, call, () => lastInside.get(within)?.scope)).then(note);
}

async function unlessStandstill(turn: Promise<Grant>, call: Call, holder: () => Scope | undefined): Promise<Grant> {
  const limitMs = Math.max(call.selfWaitMs, UNPROVEN_JAM_MS);
  for (let leftMs = limitMs; leftMs > 0; leftMs = limitMs - (await idleMsOf(holder(), limitMs))) {
    if (await settlesWithin(turn, leftMs)) return turn;
  }
  turn.then((grant) => grant.close(), ignore);
  throw new DeadlockError(
    `${call.plan.method} waits for a parallel savepoint or transaction, which has sent no statement for ${limitMs} ms. ` +
      'Do not let one await another, as through a cached promise. If that one is only slow, raise waitMs.',
  );
}

/** A stream, or a statement on the driver's own connection, is not counted as a use of the session. */
async function idleMsOf(holder: Scope | undefined, limitMs: number): Promise<number> {
  if (!holder || holder.transaction.connection.streaming) return 0;
  const { session, control } = holder.transaction;
  return session.idleMs >= limitMs && (await control.isRunning?.().catch(ignore)) ? 0 : session.idleMs;
}
