import { cancel, type Scheduled } from '../world/scheduler';
import type { Loss } from '../world/world';
import { isRowLock, rowLock, type Lock } from './locks';
import type { ResultWrite } from './results-table';
import { SqlError, UnknownSql, withoutPermit, type Result, type RowStatement, type Server } from './server';

export type Message = readonly string[] | RowStatement;
export type Wakening = 'granted' | 'timeout' | 'deadlock' | 'cancelled';
/** A piece of a statement's work. It yields while it waits for a lock. */
export type Work<T> = Generator<void, T, Wakening>;

/** The transaction, or a savepoint in it, with what a rollback to it undoes. */
export interface Level {
  name: string | undefined;
  writes: { row: string; value: number }[];
  results: ResultWrite[];
  locks: Lock[];
  settings: Record<string, string>;
}

/** A session's way back to its client. */
export interface Client {
  answer(outcome: Result | Error): void;
  /** Without an error from the server, the socket just closes. */
  ended(error: SqlError | undefined, losses: Loss[]): void;
}

/** The server's end of a connection: what PostgreSQL and MySQL have in common. */
export abstract class Session {
  readonly log: ((text: string) => void) | undefined;
  waitingFor: string | undefined;
  alive = true;
  /** What the server shows of it to other sessions. */
  statement = '';
  /** Empty outside a transaction. */
  protected levels: Level[] = [];
  protected snapshot: number | undefined;
  #work: Work<Result> | undefined;
  #sentAt = 0;
  #timers: Scheduled[] = [];
  #closing = false;
  #stalled = false;

  constructor(
    protected readonly server: Server,
    readonly id: number,
    private readonly process: number,
    private readonly client: Client,
  ) {
    server.sessions.set(id, this);
    const { log } = server.world;
    this.log = log && ((text) => log(`p${process} db${id}`, text));
  }

  protected abstract execute(message: Message): Work<Result>;
  /** How long the server lets it stay silent now, and what it then says. */
  protected abstract eviction(): { afterMs: number; error: () => SqlError | undefined } | undefined;

  get running(): boolean {
    return this.alive && (this.#work !== undefined || this.#stalled);
  }

  /** Until its next message, it is at work and not silent. */
  stall(): void {
    this.#stalled = true;
    this.#clearTimers();
  }

  receive(message: Message, sentAt: number): void {
    if (!this.alive) return;
    this.#clearTimers();
    this.#sentAt = sentAt;
    this.#work = this.execute(message);
    this.#resume('granted');
  }

  /** The lock that it waits for is now its own. */
  granted(): void {
    this.waitingFor = undefined;
    this.#clearTimers();
    this.#after(0, () => this.#resume('granted'));
  }

  cancelStatement(): void {
    this.#stopWaiting('cancelled');
  }

  /** The client has closed the socket at `sentAt`. A server notices that only between statements. */
  close(sentAt: number): void {
    this.#sentAt = sentAt;
    this.#closing = true;
    if (!this.#work) this.end(undefined, sentAt);
  }

  end(error: SqlError | undefined, knownAt = Infinity): void {
    if (!this.alive) return;
    const { locks } = this.server;
    this.log?.(`(session ends${error ? `: ${error.message}` : ''})`);
    this.alive = false;
    this.#clearTimers();
    if (this.waitingFor) locks.dequeue(this.waitingFor, this);
    this.waitingFor = undefined;
    this.levels = [];
    const losses = this.noteLosses('session ended', knownAt);
    locks.releaseAll(this);
    this.client.ended(error, losses);
  }

  get hasWritten(): boolean {
    return this.levels.some(({ writes, results }) => writes.length + results.length > 0);
  }

  /** What the connection's next user should not find. */
  leftovers(): string[] {
    if (!this.alive) return [];
    const locks = this.server.locks.heldBy(this).map((name) => `the lock on ${name}`);
    return this.levels.length > 0 ? ['an open transaction', ...locks] : locks;
  }

  protected get innermost(): Level {
    return this.levels[this.levels.length - 1];
  }

  protected push(name?: string): void {
    this.levels.push({ name, writes: [], results: [], locks: [], settings: {} });
  }

  /** Removes the levels from `index` on, and undoes their work. */
  protected undoFrom(index: number): void {
    for (const { locks } of this.levels.splice(index)) for (const lock of locks) this.server.locks.release(lock, this);
    if (index === 0) this.snapshot = undefined;
  }

  /** Removes the levels from `index` on, and leaves their work to the level before. */
  protected mergeFrom(index: number): void {
    for (const { writes, results, locks, settings } of this.levels.splice(index)) {
      this.innermost.writes.push(...writes);
      this.innermost.results.push(...results);
      this.innermost.locks.push(...locks);
      Object.assign(this.innermost.settings, settings);
    }
  }

  /** Ends the transaction. False if the server refused to store it. */
  protected commit(): boolean {
    const { world } = this.server;
    const writes = this.levels.flatMap((level) => level.writes);
    const results = this.levels.flatMap((level) => level.results);
    const fault =
      this.levels.length > 0 ? this.server.faultAt(this.hasWritten ? 'commit' : 'emptyCommit')?.kind : undefined;
    if (fault) world.trouble(`${fault} on db${this.id}`);
    if (this.hasWritten && (!fault || fault === 'lose answer to COMMIT')) {
      this.log?.(`(stores ${writes.map(({ row, value }) => `${row} = ${value}`).join(', ') || 'only results'})`);
      this.server.store(writes, results, {
        at: world.scheduler.now,
        sentAt: this.#sentAt,
        session: this.id,
        stalled: this.#stalled,
      });
    }
    if (fault && fault !== 'refuse COMMIT') this.end(undefined);
    this.undoFrom(0);
    return fault !== 'refuse COMMIT';
  }

  /** Tells the checker from when the session's guards could not be counted on. */
  protected noteLosses(cause: Loss['cause'], knownAt = this.#sentAt): Loss[] {
    const { world, locks } = this.server;
    const keys = locks.heldBy(this).filter((name) => !isRowLock(name));
    const losses = keys.map((key) => ({
      key: withoutPermit(key),
      cause,
      process: this.process,
      session: this.id,
      closed: this.#closing,
      at: world.scheduler.now,
      knownAt,
    }));
    world.losses.push(...losses);
    return losses;
  }

  protected visible(row: string, snapshot: number | undefined): number | undefined {
    const own = this.levels.flatMap(({ writes }) => writes).findLast((write) => write.row === row);
    return (own ?? this.server.read(row, snapshot))?.value;
  }

  protected *lock(lock: Lock, timeoutMs: number, deadlockCheckMs: number, sameKindOnly = false): Work<Wakening> {
    const { locks } = this.server;
    const { name } = lock;
    if (locks.tryTake(lock, this)) return 'granted';
    if (timeoutMs <= 0) return 'timeout';
    if (locks.enqueue(lock, this)) return 'granted';
    this.waitingFor = name;
    this.log?.(`(waits for ${name}, held by ${locks.holdersOf(name).map(({ session }) => `db${session.id}`)})`);
    const counts = (other: string): boolean => !sameKindOnly || isRowLock(other) === isRowLock(name);
    this.#after(deadlockCheckMs, () => locks.isDeadlocked(this, counts) && this.#stopWaiting('deadlock'));
    if (timeoutMs < Infinity) this.#after(timeoutMs, () => this.#stopWaiting('timeout'));
    return yield;
  }

  protected lockRow(row: string, deadlockCheckMs: number): Work<Wakening> {
    return this.lock(rowLock(row), Infinity, deadlockCheckMs);
  }

  #stopWaiting(why: Wakening): void {
    if (!this.waitingFor) return;
    this.server.locks.dequeue(this.waitingFor, this);
    this.waitingFor = undefined;
    this.#clearTimers();
    this.#resume(why);
  }

  #resume(why: Wakening): void {
    let outcome: Result | Error;
    try {
      const step = this.#work!.next(why);
      if (!step.done) return;
      outcome = step.value;
    } catch (error) {
      if (error instanceof UnknownSql) this.server.world.fail('unknown SQL', error.message);
      else if (!(error instanceof SqlError)) throw error;
      this.log?.(`(error ${error.message})`);
      outcome = error;
    }
    this.#work = undefined;
    this.#stalled = false;
    if (!this.alive) return;
    if (this.#closing) return this.end(undefined, this.#sentAt);
    this.client.answer(outcome);
    const eviction = this.eviction();
    // The process can tell by its own clock, so it knows at once.
    if (eviction) this.#after(eviction.afterMs, () => this.end(eviction.error(), this.server.world.scheduler.now));
  }

  #after(ms: number, action: () => void): void {
    this.#timers.push(this.server.world.scheduler.after(ms, action));
  }

  #clearTimers(): void {
    for (const timer of this.#timers) cancel(timer);
    this.#timers = [];
  }
}
