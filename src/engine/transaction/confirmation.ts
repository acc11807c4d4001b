// Whether a session still has its guards, for work on another connection that is about to rely on them.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { ASK_AGAIN_MS, ROLLBACK_MS } from '../../support/limits';
import { settlesWithin, type Wait } from '../../support/promises';
import type { Heartbeat, WatchedSession } from './heartbeat';
import { notConfirmed } from './losses';

/** The turns of the event loop that a driver may need to notice that its socket has closed. */
const TURNS_TO_CLOSE = 10;

type GuardSession = WatchedSession & { readonly heartbeat: Heartbeat };

/** See `Guard.confirm`. */
export function confirmGuards(session: GuardSession, eagerly: boolean): Wait {
  const { heartbeat } = session;
  const { leaseMs, inDoubt } = heartbeat;
  if (leaseMs === Infinity || !(inDoubt || eagerly)) return undefined;
  const key = session.guarded[0]?.key;
  // The answer to a statement ahead of the ping will do as well.
  const asked = inDoubt ? Promise.race([heartbeat.ping(), heartbeat.doubtOver()]) : askWithoutWaiting(session);
  const answered = unlessAtWork(heartbeat, asked);
  return settlesWithin(answered, Math.max(leaseMs, ROLLBACK_MS)).then(async (inTime) => {
    if (!inTime || !(await answered)) throw notConfirmed(key);
  });
}

/** A ping may be waiting behind a long statement or a stream. */
async function unlessAtWork(heartbeat: Heartbeat, answered: Promise<boolean>): Promise<boolean> {
  for (const waitMs of [ASK_AGAIN_MS, heartbeat.leaseMs / 3]) {
    if (await settlesWithin(answered, waitMs)) break;
    if (await Promise.race([heartbeat.isAtWork(), answered])) return true;
  }
  return answered;
}

/** A running statement, or a stream, may be waiting for the very transaction that asks. */
async function askWithoutWaiting(session: GuardSession): Promise<boolean> {
  const { connection } = session;
  const answer = await pingIfFree(session);
  if (answer !== undefined) return answer;
  const stand = await (connection.guardsStand?.()?.catch(() => undefined) ?? readSockets().then(() => true));
  if (stand === false && connection.streaming) session.broken(undefined);
  return (await pingIfFree(session)) ?? (stand === true || !session.usable);
}

async function pingIfFree({ connection, mutex, heartbeat }: GuardSession): Promise<boolean | undefined> {
  if (connection.streaming) return undefined;
  // Its answer may be older than this question.
  if (heartbeat.pingUnderWay) await heartbeat.pingUnderWay.then(() => nextTurn());
  return mutex.locked || connection.streaming ? heartbeat.pingUnderWay : heartbeat.ping();
}

/** A pause of the process may have held up the news that a session has ended. */
async function readSockets(): Promise<void> {
  for (let turn = 0; turn < TURNS_TO_CLOSE; turn += 1) await nextTurn();
}
