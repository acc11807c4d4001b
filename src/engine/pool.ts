import type { Connection } from '../contracts/connection';
import type { TransactionControl } from '../contracts/control';
import type { Database } from '../contracts/database';
import { Timer } from '../support/clock';
import { DEADLOCK_CHECK_MS, UNPROVEN_JAM_MS } from '../support/limits';
import { LinkedList, type Linked } from '../support/linked-list';
import { start } from '../support/promises';
import { Semaphore } from '../support/semaphore';
import { Backlog } from './backlog';

/** Enough to keep a pool busy across a round trip to the store, and few enough to get their connections soon. */
const MAX_STARTING = 32;

/** A child that waits for a connection with no time limit. */
export interface Dependent {
  /** The sessions of this pool that its callers keep. */
  ancestors(): readonly { readonly idleMs: number }[];
  /** The ORM's own transactions that wait for it. */
  foreignAncestors(): readonly object[];
  /** How long those may block it. */
  readonly waitMs: number;
  giveUp(): void;
}

export interface OpenSession extends Linked<OpenSession> {
  readonly control: TransactionControl;
}

const pools = new WeakMap<object, Pool>();

/** What the library knows of an ORM's pool, for all the configurations that use it. */
export class Pool {
  /** For the calls that are asking the store or the pool. The rest wait here, where giving up costs nothing. */
  readonly permits = new Semaphore(MAX_STARTING);
  readonly backlog = new Backlog();
  #asked = 0;
  readonly #sessions = new LinkedList<OpenSession>();
  #silent = false;
  /** When a session last closed while a child was waiting. */
  #movedAt = 0;
  /** With the time at which each began to wait. */
  readonly #dependents = new Map<Dependent, number>();
  #timer: Timer | undefined;

  private constructor(private readonly database: Database) {}

  static of(database: Database): Pool {
    let pool = pools.get(database.resource);
    if (!pool) pools.set(database.resource, (pool = new Pool(database)));
    return pool;
  }

  /** Whether the last attempt at a guard has gone unanswered. */
  get silent(): boolean {
    return this.#silent;
  }

  /** Whether the library's transactions alone could keep one more request waiting. */
  get mayBeFull(): boolean {
    return this.#sessions.size + this.#asked >= (this.database.poolSize ?? Infinity);
  }

  get anySession(): OpenSession | undefined {
    return this.#sessions.first;
  }

  noteSilence(silent: boolean): void {
    this.#silent = silent;
  }

  /** Calls `use` with the connection, as soon as it comes. */
  connect<T>(database: Database, use: (connection: Connection) => T): Promise<Awaited<T>> {
    this.#asked += 1;
    return start(() => database.connect()).then(
      (connection) => ((this.#asked -= 1), use(connection)),
      (error: unknown) => ((this.#asked -= 1), Promise.reject(error)),
    ) as Promise<Awaited<T>>;
  }

  sessionOpened(session: OpenSession): void {
    this.#sessions.append(session);
  }

  sessionClosed(session: OpenSession): void {
    this.#sessions.remove(session);
    if (this.#timer) this.#movedAt = performance.now();
  }

  /** Ends the wait if every session waits for a child like this one. Returns the function to call when it is over. */
  watch(dependent: Dependent): () => void {
    this.#dependents.set(dependent, performance.now());
    this.#timer ??= new Timer(DEADLOCK_CHECK_MS, () => this.#lookForJam());
    return () => {
      this.#dependents.delete(dependent);
      if (this.#dependents.size === 0) this.#timer = void this.#timer?.clear();
    };
  }

  #lookForJam(): void {
    this.#timer = new Timer(DEADLOCK_CHECK_MS, () => this.#lookForJam());
    const blocked = new Set([...this.#dependents.keys()].flatMap((dependent) => dependent.ancestors()));
    const foreign = new Set([...this.#dependents.keys()].flatMap((dependent) => dependent.foreignAncestors()));
    const kept = blocked.size + foreign.size;
    if (kept === 0) return;
    const isJammed = blocked.size >= this.#sessions.size;
    // A parent that still sends statements is not waiting for its child.
    const idleMs = Math.min(...Array.from(blocked, (session) => session.idleMs));
    // The other connections may be running slow queries, or be kept by their users for good.
    const leastMs = kept >= (this.database.poolSize ?? Infinity) ? 0 : UNPROVEN_JAM_MS;
    const now = performance.now();
    for (const [dependent, since] of this.#dependents) {
      const blockedLong = isJammed && Math.min(idleMs, now - since) >= Math.max(dependent.waitMs, leastMs);
      // A cycle may also pass through a row, and then some session looks busy for ever.
      const stillLong = now - Math.max(since, this.#movedAt) >= Math.max(dependent.waitMs, UNPROVEN_JAM_MS);
      if (blockedLong || stillLong) dependent.giveUp();
    }
  }
}
