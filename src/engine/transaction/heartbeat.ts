import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Fault } from '../../contracts/control';
import type { Connection } from '../../contracts/database';
import { Timer } from '../../support/clock';
import { ROLLBACK_MS } from '../../support/limits';
import type { Mutex } from '../../support/mutex';
import { settlesWithin, type Wait } from '../../support/promises';
import { notConfirmed } from './losses';

/** The share of a lease after which a silent session may be close enough to its eviction to be in doubt. */
const DOUBT_AT = 0.8;

/** The turns of the event loop that a driver may need to notice that its socket has closed. */
const TURNS_TO_CLOSE = 10;

interface WatchedSession {
  readonly mutex: Mutex;
  readonly connection: Connection;
  readonly usable: boolean;
  noteFailure(error: unknown, sentAt: number): Fault;
  broken(cause: unknown): void;
}

/** A server ends a guarded session that is silent for a lease. This prevents that, and knows when it may have failed. */
export class Heartbeat {
  #leaseMs = Infinity;
  #heardAt = 0;
  #pings = 0;
  #timer: Timer | undefined;

  constructor(private readonly session: WatchedSession) {}

  get leaseMs(): number {
    return this.#leaseMs;
  }

  get inDoubt(): boolean {
    return performance.now() - this.#heardAt > this.#leaseMs * DOUBT_AT;
  }

  /** The server has answered a statement that was sent then. */
  heard(sentAt: number): void {
    this.#heardAt = Math.max(this.#heardAt, sentAt);
  }

  keepUp(leaseMs: number): void {
    if (leaseMs >= this.#leaseMs) return;
    this.stop();
    this.#leaseMs = leaseMs;
    this.#schedule();
  }

  stop(): void {
    this.#timer = void this.#timer?.clear();
    this.#leaseMs = Infinity;
  }

  /** Resolves with whether the server answered, or the question no longer matters. */
  ping(): Promise<boolean> {
    const { session } = this;
    this.#pings += 1;
    return session.mutex.run(async () => {
      const sentAt = performance.now();
      try {
        if (session.usable && this.#leaseMs < Infinity) await session.connection.control.ping?.();
        this.heard(sentAt);
        return true;
      } catch (error) {
        return session.noteFailure(error, sentAt) !== 'other';
      } finally {
        this.#pings -= 1;
      }
    });
  }

  /** See `Guard.confirm`. The key is for the error. */
  confirm(eagerly: boolean, key: string | undefined): Wait {
    const { leaseMs, inDoubt } = this;
    if (leaseMs === Infinity || !(inDoubt || eagerly)) return undefined;
    const answered = inDoubt ? this.ping() : this.#askWithoutWaiting();
    return settlesWithin(answered, Math.max(leaseMs, ROLLBACK_MS)).then(async (inTime) => {
      if (!inTime || !(await answered)) throw notConfirmed(key);
    });
  }

  /** A running statement, or a stream, may be waiting for the very transaction that asks. */
  async #askWithoutWaiting(): Promise<boolean> {
    const { session } = this;
    const { connection, mutex } = session;
    const isFree = (): boolean => !connection.streaming && (!mutex.locked || this.#pings > 0);
    if (isFree()) return this.ping();
    const asked = connection.streaming ? connection.guardsStand?.() : undefined;
    const stand = await (asked?.catch(() => undefined) ?? readSockets().then(() => true));
    if (isFree()) return this.ping();
    if (stand === false && connection.streaming) session.broken(undefined);
    return stand === true || !session.usable;
  }

  #schedule(): void {
    const beat = (): void => {
      this.#schedule();
      if (!this.session.mutex.locked) void this.ping();
    };
    this.#timer = new Timer(this.#leaseMs / 3, beat, false);
  }
}

/** A pause of the process may have held up the news that a session has ended. */
async function readSockets(): Promise<void> {
  for (let turn = 0; turn < TURNS_TO_CLOSE; turn += 1) await nextTurn();
}
