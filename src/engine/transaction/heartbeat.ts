import type { Fault } from '../../contracts/control';
import type { Database } from '../../contracts/database';
import { Timer } from '../../support/clock';
import { deferred, ignore, type Deferred } from '../../support/promises';
import { Signal } from '../../support/signal';
import { NoteBoard, notesOf } from '../note-board';
import { findSilence, SilenceWatch, type Silence, type SilentSession } from './silence-watch';

/** The share of a lease after which a silent session may be close enough to its eviction to be in doubt. */
const DOUBT_AT = 0.8;

export interface WatchedSession extends SilentSession {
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
  #ping: Promise<boolean> | undefined;
  #doubtOver: Deferred<boolean> | undefined;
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

  /** The ping that has the connection. */
  get pingUnderWay(): Promise<boolean> | undefined {
    return this.#ping;
  }

  /** The server has answered a statement that was sent then. */
  heard(sentAt: number): void {
    this.#heardAt = Math.max(this.#heardAt, sentAt);
    if (this.#doubtOver && !this.inDoubt) this.#doubtOver = void this.#doubtOver.resolve(true);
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

  /** Resolves with whether the server has shown that the session lasts, or the question no longer matters. */
  ping(): Promise<boolean> {
    return this.session.mutex.run(() => (this.#ping = this.#sendPing().finally(() => (this.#ping = undefined))));
  }

  /** Resolves at the next answer that ends the doubt. */
  doubtOver(): Promise<boolean> {
    return (this.#doubtOver ??= deferred()).promise;
  }

  /** Asks outside. A session that runs a statement and has its guard is as far from eviction as one that has answered. */
  isAtWork(): Promise<boolean> {
    const { connection, guarded } = this.session;
    const ask = async (key: string | undefined): Promise<boolean> => {
      const askedAt = performance.now();
      if (key === undefined || !(await connection.control.isRunning?.(key).catch(ignore))) return false;
      this.heard(askedAt);
      return true;
    };
    return (this.#atWork ??= ask(guarded[0]?.guardKey).finally(() => (this.#atWork = undefined)));
  }

  async #sendPing(): Promise<boolean> {
    const { session } = this;
    const { control } = session.connection;
    const sentAt = performance.now();
    try {
      if (session.usable && this.#leaseMs < Infinity) {
        if (control.cannotPing && (await this.isAtWork())) return true;
        if (control.cannotPing) return await this.#hasEnded();
        await control.ping?.(this.#board && notesOf(control, session.guarded));
      }
      this.heard(sentAt);
      return true;
    } catch (error) {
      // The driver may have given up on it, and then no ping lasts long enough to look like silence.
      return session.noteFailure(error, sentAt) !== 'other' || (await this.#hasEnded());
    }
  }

  /** Asks outside. False proves nothing, since the server may be unable to tell. */
  async #hasEnded(): Promise<boolean> {
    const silence = await findSilence(this.session, this.#leaseMs);
    if (silence) this.#giveUp(silence);
    return !this.session.usable;
  }

  #schedule(leaseMs: number): void {
    const { session } = this;
    const beat = (): void => {
      this.#schedule(leaseMs);
      this.#board ??= NoteBoard.of(session.database);
      this.updateNotes();
      if (session.mutex.locked) this.#beatBesideStatement(leaseMs);
      else if (this.#leaseMs < Infinity) void this.ping();
    };
    this.#timer = new Timer(leaseMs / 3, beat, false);
  }

  #beatBesideStatement(leaseMs: number): void {
    const { session } = this;
    const sentAt = performance.now();
    (this.#silenceWatch ??= new SilenceWatch(session, (cause) => this.#giveUp(cause))).beat(leaseMs);
    // The statement may be with one of the ORM's listeners, while the session is idle.
    if (session.connection.streaming || this.#leaseMs === Infinity) return;
    session.connection.guardsStand?.()?.then((stand) => stand && this.heard(sentAt), ignore);
  }

  #giveUp(cause: Silence): void {
    this.session.broken(cause);
    this.silenced.raise(cause);
  }
}
