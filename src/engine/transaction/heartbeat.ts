import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Fault } from '../../contracts/control';
import type { Database } from '../../contracts/database';
import { Timer } from '../../support/clock';
import { ROLLBACK_MS } from '../../support/limits';
import { ignore, settlesWithin, type Wait } from '../../support/promises';
import { Signal } from '../../support/signal';
import { NoteBoard, notesOf } from '../note-board';
import { notConfirmed } from './losses';
import { findSilence, SilenceWatch, type Silence, type SilentSession } from './silence-watch';

/** The share of a lease after which a silent session may be close enough to its eviction to be in doubt. */
const DOUBT_AT = 0.8;

/** The turns of the event loop that a driver may need to notice that its socket has closed. */
const TURNS_TO_CLOSE = 10;

interface WatchedSession extends SilentSession {
  readonly database: Database;
  readonly usable: boolean;
  noteFailure(error: unknown, sentAt: number): Fault;
  broken(cause: unknown): void;
}

/** A server ends a guarded session that is silent for a lease. This prevents that, and knows when it may have failed. */
export class Heartbeat {
  /** Raised when the statement under way will never be answered. */
  readonly silenced = new Signal();
  #leaseMs = Infinity;
  #heardAt = 0;
  #pings = 0;
  #atWork: Promise<boolean> | undefined;
  #timer: Timer | undefined;
  #silenceWatch: SilenceWatch | undefined;
  /** From the first beat on, the session names its holders. A short call never does. */
  #board: NoteBoard | undefined;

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
    this.#timer?.clear();
    this.#leaseMs = leaseMs;
    this.#schedule(leaseMs);
  }

  /** For the COMMIT or ROLLBACK that ends the last guards. It sends no more pings, and still notices silence. */
  rest(): void {
    this.#leaseMs = Infinity;
  }

  stop(): void {
    this.#timer = void this.#timer?.clear();
    this.#leaseMs = Infinity;
    this.#board = void this.#board?.withdraw(this.session.connection.control);
  }

  updateNotes(): void {
    this.#board?.show(this.session.connection.control, this.session.guarded);
  }

  /** Resolves with whether the server answered, or the question no longer matters. */
  ping(): Promise<boolean> {
    const { session } = this;
    this.#pings += 1;
    return session.mutex.run(async () => {
      const sentAt = performance.now();
      try {
        if (session.usable && this.#leaseMs < Infinity) await this.#askServer();
        this.heard(sentAt);
        return true;
      } catch (error) {
        if (session.noteFailure(error, sentAt) !== 'other') return true;
        // The driver may have given up on it, and then no ping lasts long enough to look like silence.
        await this.#askOutside();
        return !session.usable;
      } finally {
        this.#pings -= 1;
      }
    });
  }

  /** See `Guard.confirm`. The key is for the error. */
  confirm(eagerly: boolean, key: string | undefined): Wait {
    const { leaseMs, inDoubt } = this;
    if (leaseMs === Infinity || !(inDoubt || eagerly)) return undefined;
    const answered = inDoubt ? this.#resolveDoubt() : this.#askWithoutWaiting();
    return settlesWithin(answered, Math.max(leaseMs, ROLLBACK_MS)).then(async (inTime) => {
      if (!inTime || !(await answered)) throw notConfirmed(key);
    });
  }

  /** A ping would wait behind a long statement. A session that the server is at work on is not silent either. */
  async #resolveDoubt(): Promise<boolean> {
    const { mutex } = this.session;
    if (!mutex.locked || this.#pings > 0) return this.ping();
    this.#atWork ??= this.#askIfAtWork().finally(() => (this.#atWork = undefined));
    return (await Promise.race([this.#atWork, mutex.drained()])) || this.ping();
  }

  async #askIfAtWork(): Promise<boolean> {
    const { connection, guarded } = this.session;
    const askedAt = performance.now();
    const key = guarded[0]?.guardKey;
    if (key === undefined || !(await connection.control.isRunning?.(key).catch(ignore))) return false;
    this.heard(askedAt);
    return true;
  }

  #askServer(): Wait {
    const { session } = this;
    const { control } = session.connection;
    return control.cannotPing ? this.#askOutside() : control.ping?.(this.#board && notesOf(control, session.guarded));
  }

  async #askOutside(): Promise<void> {
    const silence = await findSilence(this.session, this.#leaseMs);
    if (silence) this.#giveUp(silence);
  }

  /** A running statement, or a stream, may be waiting for the very transaction that asks. */
  async #askWithoutWaiting(): Promise<boolean> {
    const { session } = this;
    const { connection, mutex } = session;
    const isFree = (): boolean => !connection.streaming && (!mutex.locked || this.#pings > 0);
    if (isFree()) return this.ping();
    const stand = await (connection.guardsStand?.()?.catch(() => undefined) ?? readSockets().then(() => true));
    if (isFree()) return this.ping();
    if (stand === false && connection.streaming) session.broken(undefined);
    return stand === true || !session.usable;
  }

  #schedule(leaseMs: number): void {
    const { session } = this;
    const beat = (): void => {
      this.#schedule(leaseMs);
      this.#board ??= NoteBoard.of(session.database);
      this.updateNotes();
      if (session.mutex.locked)
        (this.#silenceWatch ??= new SilenceWatch(session, (cause) => this.#giveUp(cause))).beat(leaseMs);
      else if (this.#leaseMs < Infinity) void this.ping();
    };
    this.#timer = new Timer(leaseMs / 3, beat, false);
  }

  #giveUp(cause: Silence): void {
    this.session.broken(cause);
    this.silenced.raise(cause);
  }
}

/** A pause of the process may have held up the news that a session has ended. */
async function readSockets(): Promise<void> {
  for (let turn = 0; turn < TURNS_TO_CLOSE; turn += 1) await nextTurn();
}
