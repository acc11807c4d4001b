import { hostname } from 'node:os';
import type { Database } from '../contracts/database';
import { LockLostError, type LockHolder } from '../errors';
import { assert, transition } from '../support/assert';
import { both, type Wait } from '../support/promises';
import { quote } from '../support/quote';
import { Signal } from '../support/signal';
import { CommitsUnderWay, type Commit } from './commits-under-way';
import { evicted, isEviction } from './eviction';
import type { GrantOwner, GrantTerms } from './grant-terms';
import { isSameDatabase, type Guard } from './guard';
import { MinimumHold } from './minimum-hold';
import type { LockMode } from './mode';
import { leaseLost } from './renewed-lease';

type State = 'held' | 'released' | 'lost';
const NEXT: Record<State, State[]> = { held: ['released', 'lost'], released: [], lost: [] };

/** The queue that a grant came from, as the grant sees it. */
export interface GrantSource {
  readonly key: string;
  /** Grants of one key and one space exclude each other. A queue with no space is for something other than a key. */
  readonly space: unknown;
  /** The grant that the queue's callers re-enter. */
  readonly parent: Grant | undefined;
  vacate(grant: Grant): Wait;
}

/**
 * One unbroken tenure of one key. A call that re-enters the key gets a nested grant, which keeps its parallel siblings
 * out. The key goes to the next waiter once the owner has closed the grant, nobody needs it, and its guard has gone.
 */
export class Grant {
  readonly key: string;
  readonly space: unknown;
  readonly parent: Grant | undefined;
  /** The grant that keeps other call chains out. */
  readonly root: Grant;
  readonly leaseMs: number;
  readonly database: Database;
  readonly since = performance.now();
  /** Raised with a `LockLostError`. */
  readonly lost = new Signal();
  /** Raised when it has left its queue. */
  readonly ended = new Signal();
  readonly #source: GrantSource;
  readonly #method: string;
  #state: State = 'held';
  #owner: 'preparing' | 'running' | 'closed' | 'never-ran' = 'preparing';
  #dependents = 0;
  #commits: CommitsUnderWay | undefined;
  #committedUnder = false;
  #usedInOwnDatabase = false;
  #nested: Set<Grant> | undefined;
  #guard: Guard | undefined;
  #guardKey: string | undefined;
  #guardedAt = 0;
  #stopWatchingLease: (() => void) | undefined;
  #minimumHold: MinimumHold | undefined;
  #evictedLate: Signal | undefined;

  constructor(
    source: GrantSource,
    owner: GrantOwner,
    /** How it holds its place in its queue. Nested grants take turns, so `root.mode` says how the key is held. */
    readonly mode: LockMode,
    readonly terms: GrantTerms,
  ) {
    const { parent } = source;
    this.key = source.key;
    this.space = source.space;
    this.parent = parent;
    this.root = parent?.root ?? this;
    this.leaseMs = parent?.leaseMs ?? owner.leaseMs;
    this.database = owner.database;
    this.#source = source;
    this.#method = owner.method;
    if (!parent) return;
    (parent.#nested ??= new Set()).add(this);
    if (!parent.stands) this.lose(parent.whyGone());
  }

  get stands(): boolean {
    return this.#state === 'held';
  }

  get guard(): Guard | undefined {
    return this.#guard;
  }

  /** A guard in another database does not protect the rows of the key's own. */
  get outlivesLease(): boolean {
    const { root } = this;
    return (
      this.#guard !== undefined && (!root.#usedInOwnDatabase || isSameDatabase(this.#guard.database, root.database))
    );
  }

  /** What its guard is called in the database: the key, or one permit of a semaphore. */
  get guardKey(): string {
    return this.#guardKey ?? this.key;
  }

  /** Until it had its guard, another process could still be working under the key. */
  get aloneSince(): number {
    return Math.max(this.#guardedAt, this.since);
  }

  /** Whether anyone but its owner needs it. Even a lost one is needed by a COMMIT that cannot be stopped. */
  get needed(): boolean {
    if (this.#commits?.any || this.#minimumHold?.keepsGuard) return true;
    if (this.stands) return this.#dependents > 0 || (this.#nested?.size ?? 0) > 0;
    return this.#enclosesStanding();
  }

  /** Whether its owner has ended, and nothing uses it but one nested grant. */
  get isOnlyLent(): boolean {
    return this.#owner === 'closed' && this.#dependents === 0 && this.#nested?.size === 1;
  }

  /** Whether the owner still waits for a connection or a guard. */
  get preparing(): boolean {
    return this.#owner === 'preparing';
  }

  get used(): boolean {
    return this.#owner === 'running' || this.#owner === 'closed';
  }

  get committedUnder(): boolean {
    return this.root.#committedUnder;
  }

  /** Raised by an eviction after `lost`. */
  get evictedLate(): Signal {
    return (this.#evictedLate ??= new Signal());
  }

  get minimumHold(): MinimumHold | undefined {
    return this.#minimumHold;
  }

  is(key: string, space: unknown): boolean {
    return this.key === key && this.space === space;
  }

  isWithin(other: Grant): boolean {
    return this === other || (this.parent?.isWithin(other) ?? false);
  }

  /** Its guard, or that of a grant around it: in the given database, or in any. */
  findGuard(database?: Database): Guard | undefined {
    const guard = this.#guard;
    return guard && (!database || isSameDatabase(guard.database, database)) ? guard : this.parent?.findGuard(database);
  }

  describe(): LockHolder {
    const heldMs = Math.round(performance.now() - this.aloneSince);
    return { host: hostname(), pid: process.pid, method: this.#method, heldMs };
  }

  whyGone(): LockLostError {
    if (this.lost.raised) return this.lost.reason as LockLostError;
    const message =
      `This work relies on ${quote(this.key)}, which was released after the call around it had been given up on. ` +
      'Start it through detach() if it does not depend on that key.';
    return new LockLostError(message, { key: this.key });
  }

  /** The owner's method starts. */
  start(): void {
    if (this.#owner === 'preparing') this.#owner = 'running';
    if (this.parent) this.parent.start();
    else this.terms.lease?.use();
  }

  /** Before work under it in the database. */
  useIn(database: Database): void {
    const { root } = this;
    if (root.#usedInOwnDatabase || !isSameDatabase(database, root.database)) return;
    root.#usedInOwnDatabase = true;
    if (root.lost.raised) for (const nested of root.#nested ?? []) nested.#lose(root.whyGone(), true);
  }

  /** For a grant that has no guard. Nested grants that have one may outlive the lease. */
  dependOnLease(): void {
    this.#stopWatchingLease ??= this.terms.lease?.lost.listen((cause) => this.#lose(leaseLost(this.key, cause), true));
  }

  /** After a pause of the process the lease may have run out, although no timer has said so yet. */
  confirmLease(): Wait {
    const { lease } = this.terms;
    return this.#stopWatchingLease && lease?.inDoubt ? lease.renew() : undefined;
  }

  attachGuard(guard: Guard, guardKey = this.key): void {
    assert(!this.#guard, 'a grant has one guard');
    this.#guard = guard;
    this.#guardKey = guardKey;
    this.#guardedAt = performance.now();
  }

  detachGuard(): Wait {
    assert(!this.stands, 'a grant has gone before its guard does');
    this.#guard = undefined;
    return this.#settle();
  }

  addDependent(): void {
    this.#dependents += 1;
  }

  removeDependent(): Wait {
    assert(this.#dependents > 0, 'a dependent leaves once');
    this.#dependents -= 1;
    return this.#settle();
  }

  /** Keeps the key, whatever happens to the grant, until `endCommit`. */
  beginCommit(commit: Commit): void {
    (this.#commits ??= new CommitsUnderWay()).begin(commit);
    this.parent?.beginCommit(commit);
  }

  endCommit(commit: Commit): Wait {
    this.#commits?.end(commit);
    return both(this.#settle(), this.parent?.endCommit(commit));
  }

  /** Returns a promise while a COMMIT on another session needs its guard. */
  commitsElsewhere(): Wait {
    return this.#guard && this.#commits?.outside(this.#guard);
  }

  /** Returns a promise while it is open whether work has been stored under it. */
  commitsAnswered(): Wait {
    return this.#commits?.unanswered.count ? this.#commits.unanswered.drained() : undefined;
  }

  noteCommitted(): void {
    this.root.#committedUnder = true;
  }

  /** From now on nothing may start to rely on it. */
  release(): void {
    if (this.stands) this.#state = transition(NEXT, this.#state, 'released');
  }

  lose(error: LockLostError): void {
    this.#lose(error, false);
  }

  evict(error = evicted(this.key)): void {
    this.#guard?.abort(error);
    this.lose(error);
    void this.#minimumHold?.cancel();
  }

  startMinimumHold(): MinimumHold {
    return (this.#minimumHold ??= new MinimumHold(this.terms.lease, () => this.#settle()));
  }

  /** Ends the owner's use. */
  close(): Wait {
    this.#owner = this.used ? 'closed' : 'never-ran';
    return this.#settle();
  }

  /** One that has lost only its lease may have nested grants that stand, and those go with a later loss. */
  #lose(error: LockLostError, onlyLease: boolean): void {
    if (this.#state === 'released' || (onlyLease && this.outlivesLease)) return;
    const stood = this.stands;
    if (stood) {
      this.#state = transition(NEXT, this.#state, 'lost');
      this.#commits?.giveUpAfter(this.leaseMs, this.ended, () => this.#settle());
    }
    for (const nested of this.#nested ?? []) nested.#lose(error, onlyLease);
    if (stood) this.lost.raise(error);
    else if (isEviction(error)) this.#evictedLate?.raise(error);
    void this.#settle();
    void this.#settleOuter();
  }

  #enclosesStanding(): boolean {
    for (const nested of this.#nested ?? []) if (nested.stands || nested.#enclosesStanding()) return true;
    return false;
  }

  #settleOuter(): Wait {
    const { parent } = this;
    return parent && both(parent.#settle(), parent.#settleOuter());
  }

  #settle(): Wait {
    if (this.preparing || this.#owner === 'running' || this.ended.raised || this.needed) return undefined;
    this.release();
    if (this.#guard) return this.#guard.dropUnneeded();
    if (this.#minimumHold?.lasts) return undefined;
    this.#stopWatchingLease?.();
    const { parent } = this;
    if (parent) parent.#nested?.delete(this);
    this.ended.raise();
    return both(this.#source.vacate(this), this.#settleOuter());
  }
}
