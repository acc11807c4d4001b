import type { Connection } from '../../contracts/connection';
import type { Fault, TransactionControl } from '../../contracts/control';
import type { Database } from '../../contracts/database';
import type { Grant } from '../../locks/grant';
import type { Guard } from '../../locks/guard';
import { transition } from '../../support/assert';
import { LATE_WORK_MS, RELEASE_MS, ROLLBACK_MS } from '../../support/limits';
import { Mutex } from '../../support/mutex';
import { both, ignore, settlesWithin, start, type Wait } from '../../support/promises';
import { Pool, type OpenSession } from '../pool';
import { confirmGuards } from './confirmation';
import { GuardedGrants } from './guarded-grants';
import { Heartbeat } from './heartbeat';
import { keptGuardLost } from './losses';
import { Silence } from './silence-watch';

/**
 * `kept`: it has no transaction, and stays out of the pool for guards that are still needed. `closing`: it is unfit for
 * any work, but a COMMIT on another session needs its guards.
 */
type State = 'in-use' | 'kept' | 'closing' | 'closed';
const NEXT: Record<State, State[]> = {
  'in-use': ['kept', 'closing', 'closed'],
  kept: ['in-use'],
  closing: ['closed'],
  closed: [],
};

export interface SessionUser {
  readonly state: string;
  /** Whether it has refused the statements of a method that was still running. */
  readonly cutShort: boolean;
  connectionBroke(cause: unknown): void;
  abort(reason: unknown): void;
  readonly report: (error: unknown) => void;
}

/** A connection, from the pool and back, with the guards that it holds. It runs one statement at a time. */
export class Session implements Guard, OpenSession {
  previous: OpenSession | undefined;
  next: OpenSession | undefined;
  readonly mutex = new Mutex();
  readonly heartbeat: Heartbeat = new Heartbeat(this);
  readonly control: TransactionControl;
  readonly #pool: Pool;
  readonly #grants = new GuardedGrants();
  #connection: Connection;
  #usedAt = performance.now();
  #state: State = 'in-use';
  #dirty = false;
  #user: SessionUser | undefined;
  #heirs: Set<() => void> | undefined;
  #queuedCommit: Promise<unknown> | undefined;

  constructor(
    readonly database: Database,
    connection: Connection,
  ) {
    this.#connection = connection;
    this.control = connection.control;
    this.#pool = Pool.of(database);
    this.#pool.sessionOpened(this);
  }

  get connection(): Connection {
    return this.#connection;
  }

  /** Whether the connection is unfit for the pool. */
  get dirty(): boolean {
    return this.#dirty;
  }

  /** Whether the library still sends its own statements on it. */
  get usable(): boolean {
    return this.#state === 'closing' || (this.#state !== 'closed' && !this.#dirty);
  }

  get guarded(): readonly Grant[] {
    return this.#grants.all;
  }

  get kept(): readonly Grant[] {
    return this.#grants.kept;
  }

  get canKeepGuards(): boolean {
    return Boolean(this.control.keepGuards && this.#connection.successor);
  }

  /** The time since its user's last statement ended. */
  get idleMs(): number {
    return Math.max(0, performance.now() - this.#usedAt);
  }

  /** A statement of its user begins, or ends. */
  noteUse(running: boolean): void {
    this.#usedAt = running ? Infinity : performance.now();
  }

  use(user: SessionUser): void {
    this.#user = user;
    if (this.kept.length > 0) void this.#grants.forgetUnneeded();
  }

  markDirty(): void {
    this.#dirty = true;
  }

  addGuard(grant: Grant, guardKey?: string): void {
    this.#grants.add(grant);
    grant.attachGuard(this, guardKey);
    if (this.control.ping) this.heartbeat.keepUp(grant.leaseMs);
  }

  /** Call it with the mutex. Returns what the error means. */
  noteFailure(error: unknown, sentAt: number): Fault {
    const fault = this.control.classify(error);
    if (fault === 'disconnected' || fault === 'evicted') this.broken(error);
    else if (fault !== 'other') this.heartbeat.heard(sentAt);
    return fault;
  }

  /** Sends the library's own SQL. Call it with the mutex. */
  async send<T>(task: () => Promise<T>): Promise<T> {
    const sentAt = performance.now();
    try {
      return await task();
    } catch (error) {
      this.noteFailure(error, sentAt);
      throw error;
    }
  }

  /** Runs the task with the mutex, before a method starts. A session that was inherited may turn out to be lost. */
  prepare<T>(task: () => Promise<T>): Promise<T> {
    const key = this.guarded[0]?.key;
    const done = this.mutex.run(task);
    if (key === undefined) return done;
    return this.heartbeat.silenced.race(done).catch((error: unknown) => {
      if (!(error instanceof Silence)) this.noteFailure(error, -Infinity);
      throw this.#dirty ? keptGuardLost(key, error) : error;
    });
  }

  broken(cause: unknown): void {
    if (this.#state === 'closed') return;
    this.#dirty = true;
    this.#user?.connectionBroke(cause);
    this.#grants.loseAll(cause);
  }

  abort(reason: unknown): void {
    this.#user?.abort(reason);
  }

  confirm(eagerly: boolean): Wait {
    return confirmGuards(this, eagerly);
  }

  /** Cancels the statement under way. Never fails, whatever the adapter does, since a rollback comes after it. */
  async interrupt(): Promise<void> {
    await start(async () => this.#connection.interrupt?.(this.#grants.anyNeeded)).catch(ignore);
  }

  /** A COMMIT is under way from the moment that it queues behind statements that nobody awaited. */
  queueCommit(turn: Promise<unknown>): Promise<unknown> {
    return (this.#queuedCommit = turn.finally(() => (this.#queuedCommit = undefined)));
  }

  commitUnderWay(): Wait {
    if (!this.#queuedCommit && this.#user?.state !== 'committing') return undefined;
    const answered = (): Promise<void> => this.mutex.drained();
    // That COMMIT may be waiting for a row of the one who asks.
    return settlesWithin(this.#queuedCommit?.then(answered, ignore) ?? answered(), LATE_WORK_MS);
  }

  /** Before COMMIT or ROLLBACK, where no guard can outlast that. The others may be waiting for its rows, hence the limit. */
  outwaitCommits(): Wait {
    const commits = this.canKeepGuards || this.database.singleConnection ? undefined : this.#grants.commitsElsewhere();
    return commits && settlesWithin(commits, Math.min(...this.guarded.map(({ leaseMs }) => leaseMs)));
  }

  /** Before COMMIT or ROLLBACK, with the mutex: the guards that others need will outlast it, where that can be done. */
  keepNeededGuards(): Wait {
    const { control } = this;
    if (!control.keepGuards || !this.#connection.successor) return undefined;
    if (this.kept.length === 0 && !this.#grants.anyNeeded) return undefined;
    return control.keepGuards(this.#grants.keepNeeded());
  }

  /** As COMMIT or ROLLBACK is sent: the other grants go with their guards. */
  giveUpOtherGrants(): void {
    if (this.kept.length === 0) this.heartbeat.rest();
    this.#grants.giveUpOthers();
  }

  /** Ends the transaction, if there is one, and with it the guards that nobody needs. Call it with the mutex. */
  async rollBack(): Promise<void> {
    if (!this.usable) return;
    const keeping = this.keepNeededGuards();
    if (keeping) await keeping;
    this.giveUpOtherGrants();
    await this.control.rollback();
    await this.control.cleanUp?.();
  }

  /** After COMMIT or ROLLBACK has returned. `closeGrants` runs as soon as their guards have gone. Never fails. */
  async release(closeGrants?: () => Wait): Promise<void> {
    // A clean connection is given back while the store answers. A dirty one may still have the guards.
    if (this.#dirty) {
      this.#grants.loseAll(undefined);
      if (this.#state === 'in-use' && this.canKeepGuards) this.#closeAfterCommits();
      if (this.#state === 'closing') return void (await closeGrants?.());
      this.#grants.keepNone();
      if (this.#state !== 'closed') await this.#close();
    }
    let released = this.#grants.detachOthers();
    this.heartbeat.updateNotes();
    released = both(released, closeGrants?.());
    const returned = this.#state === 'closed' ? undefined : this.kept.length > 0 ? this.#keep() : this.#close();
    if (returned) await returned;
    if (released) await released;
  }

  /** For a session that no transaction is using. Never fails. */
  async rollBackAndRelease(): Promise<void> {
    const dropped = this.mutex.run(() => this.rollBack()).catch(() => this.markDirty());
    if (!(await settlesWithin(dropped, ROLLBACK_MS))) this.markDirty();
    await this.release();
  }

  dropUnneeded(): Wait {
    if (this.#state !== 'kept') return this.#user?.state === 'open' ? this.#grants.forgetUnneeded() : undefined;
    this.#state = transition(NEXT, this.#state, 'in-use');
    return settlesWithin(this.rollBackAndRelease(), RELEASE_MS);
  }

  /** Calls the heir, now or later, with this session for a transaction of its own. Returns the function that declines. */
  bequeath(heir: (session: Promise<Session>) => void): () => void {
    const handOver = (): void => {
      this.#heirs?.delete(handOver);
      this.#state = transition(NEXT, this.#state, 'in-use');
      heir(this.#renewConnection());
    };
    if (this.#state === 'kept') handOver();
    else (this.#heirs ??= new Set()).add(handOver);
    return () => void this.#heirs?.delete(handOver);
  }

  /** Its transaction must still end, since other COMMITs may be waiting for its rows. Failing that, the server ends it. */
  #closeAfterCommits(): void {
    const commits = this.#grants.commitsElsewhere();
    if (!commits) return;
    this.#state = transition(NEXT, this.#state, 'closing');
    this.mutex.run(() => this.rollBack()).catch(() => this.heartbeat.stop());
    void commits.then(() => this.#close()).then(() => this.release());
  }

  async #renewConnection(): Promise<Session> {
    try {
      this.#connection = await this.prepare(async () => (await this.#connection.successor?.()) ?? this.#connection);
      return this;
    } catch (error) {
      this.broken(error);
      await this.release();
      throw error;
    }
  }

  #keep(): Wait {
    this.#state = transition(NEXT, this.#state, 'kept');
    if (!this.guarded.every(({ needed }) => needed)) return this.dropUnneeded();
    const [first] = this.#heirs ?? [];
    first?.();
    return undefined;
  }

  #close(): Wait {
    this.#state = transition(NEXT, this.#state, 'closed');
    this.heartbeat.stop();
    this.#pool.sessionClosed(this);
    const report = this.#user?.report ?? ignore;
    // The method may have meant to put the setting back.
    const isUnfit = this.#dirty || Boolean(this.control.changedSession && this.#user?.cutShort);
    try {
      if (this.control.lostGuards) this.control.freeLostGuards?.();
      return this.#connection.release(isUnfit)?.catch(report);
    } catch (error) {
      return void report(error);
    }
  }
}
