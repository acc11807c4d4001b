import type { Connection } from '../../contracts/connection';
import type { Grant } from '../../locks/grant';
import { LAST_ANSWER_MS, ROLLBACK_MS } from '../../support/limits';
import type { Mutex } from '../../support/mutex';
import { settlesWithin, start } from '../../support/promises';

/** The database has not answered, so it may or may not have done what it was asked. */
export class Silence extends Error {}

/** At three beats to a lease, this is about when the server evicts a session whose last statement never reached it. */
const BEATS_TO_ASK = 2;

export interface SilentSession {
  readonly mutex: Mutex;
  readonly connection: Connection;
  readonly guarded: readonly Grant[];
}

/** Tells a long statement from a connection that has gone silent, whose holder would renew its lease for ever. */
export class SilenceWatch {
  #turn = -1;
  #beats = 0;
  #asking = false;

  constructor(
    private readonly session: SilentSession,
    private readonly giveUp: (cause: Silence) => void,
  ) {}

  /** Called at each heartbeat that finds a statement under way. */
  beat(leaseMs: number): void {
    const { turn } = this.session.mutex;
    this.#beats = turn === this.#turn ? this.#beats + 1 : 0;
    this.#turn = turn;
    if (this.#beats < BEATS_TO_ASK || this.#asking) return;
    this.#asking = true;
    void this.#ask(turn, leaseMs).finally(() => (this.#asking = false));
  }

  async #ask(turn: number, leaseMs: number): Promise<void> {
    const { mutex } = this.session;
    const silence = await findSilence(this.session, leaseMs);
    if (!silence) return;
    // A COMMIT drops its guards just before it answers.
    if ((await settlesWithin(mutex.drained(), LAST_ANSWER_MS)) || mutex.turn !== turn) return;
    this.giveUp(silence);
  }
}

/** Asks on a new connection. Gives nothing if the session still has its guards, or the server cannot tell. */
export async function findSilence(
  { connection, guarded }: SilentSession,
  leaseMs: number,
): Promise<Silence | undefined> {
  const key = guarded[0]?.guardKey;
  if (key === undefined) return undefined;
  const done = new AbortController();
  const ended = start(async () => connection.control.sessionEnded?.(key, done.signal)).catch(() => false);
  const answered = await settlesWithin(ended, Math.max(leaseMs, ROLLBACK_MS));
  done.abort();
  if (answered && !(await ended)) return undefined;
  const found = answered ? 'another shows that its session has ended' : 'so has a new one';
  return new Silence(`The connection to the database has gone silent, and ${found}.`);
}
