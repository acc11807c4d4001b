import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Fault } from '../../contracts/control';
import type { Database } from '../../contracts/database';
import { Timer } from '../../support/clock';
import { ASK_AGAIN_MS, ROLLBACK_MS } from '../../support/limits';
import { deferred, ignore, settlesWithin, type Deferred, type Wait } from '../../support/promises';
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
  /** The one that has the connection. */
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

  /** See `Guard.confirm`. The key is for the error. */
  confirm(eagerly: boolean, key: string | undefined): Wait {
    const { leaseMs, inDoubt } = this;
    if (leaseMs === Infinity || !(inDoubt || eagerly)) return undefined;
    const answered = this.#unlessAtWork(inDoubt ? this.#endDoubt() : this.#askWithoutWaiting(), leaseMs);
    return settlesWithin(answered, Math.max(leaseMs, ROLLBACK_MS)).then(async (inTime) => {
      if (!inTime || !(await answered)) throw notConfirmed(key);
    });
  }

  /** The answer to a statement ahead of the ping will do as well. */
  #endDoubt(): Promise<boolean> {
    return Promise.race([this.ping(), (this.#doubtOver ??= deferred()).promise]);
  }

  async #sendPing(): Promise<boolean> {
    const { session } = this;
    const { control } = session.connection;
    const sentAt = performance.now();
    try {
      if (session.usable && this.#leaseMs < Infinity) {
        if (control.cannotPing && (await this.#isAtWork())) return true;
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

  /** A ping may be waiting behind a long statement or a stream. */
  async #unlessAtWork(answered: Promise<boolean>, leaseMs: number): Promise<boolean> {
    for (const waitMs of [ASK_AGAIN_MS, leaseMs / 3]) {
      if (await settlesWithin(answered, waitMs)) break;
      if (await Promise.race([this.#isAtWork(), answered])) return true;
    }
    return answered;
  }

  /** Asks outside. A session that runs a statement and has its guard is as far from eviction as one that has answered. */
  #isAtWork(): Promise<boolean> {
    const { connection, guarded } = this.session;
    const ask = async (key: string | undefined): Promise<boolean> => {
      const askedAt = performance.now();
      if (key === undefined || !(await connection.control.isRunning?.(key).catch(ignore))) return false;
      this.heard(askedAt);
      return true;
    };
    return (this.#atWork ??= ask(guarded[0]?.guardKey).finally(() => (this.#atWork = undefined)));
  }

  /** Asks outside. False proves nothing, since the server may be unable to tell. */
  async #hasEnded(): Promise<boolean> {
    const silence = await findSilence(this.session, this.#leaseMs);
    if (silence) this.#giveUp(silence);
    return !this.session.usable;
  }

  /** A running statement, or a stream, may be waiting for the very transaction that asks. */
  async #askWithoutWaiting(): Promise<boolean> {
    const { session } = this;
    const { connection, mutex } = session;
    const pingIfFree = async (): Promise<boolean | undefined> => {
      if (connection.streaming) return undefined;
      // Its answer may be older than this question.
      if (this.#ping) await this.#ping.then(() => nextTurn());
      return mutex.locked || connection.streaming ? this.#ping : this.ping();
    };
    const answer = await pingIfFree();
    if (answer !== undefined) return answer;
    const stand = await (connection.guardsStand?.()?.catch(() => undefined) ?? readSockets().then(() => true));
    if (stand === false && connection.streaming) session.broken(undefined);
    return (await pingIfFree()) ?? (stand === true || !session.usable);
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

/** A pause of the process may have held up the news that a session has ended. */
async function readSockets(): Promise<void> {
  for (let turn = 0; turn < TURNS_TO_CLOSE; turn += 1) await nextTurn();
}
