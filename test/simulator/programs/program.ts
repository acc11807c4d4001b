import type { Isolation, Propagation } from 'locked-transactional';

/** Each key protects the row of the same name. */
export const KEYS = ['a', 'b', 'c'];
/** Keys that stand for the semaphore of a name, with its number of permits. They protect no row. */
export const SEMAPHORES = ['a/1', 'b/2', 'c/3'];
export const IDEMPOTENCY_KEYS = ['x', 'y'];
/** The shortest that MySQL's `wait_timeout` can express. */
export const LEASE_MS = 1000;

/** No program can fill it. */
export const LARGE_POOL = 50;

export function parseKey(key: string): { name: string; permits: number | undefined } {
  const [name, permits] = key.split('/');
  return { name, permits: permits ? Number(permits) : undefined };
}

export type HookName = 'beforeCommit' | 'afterCommit' | 'afterRollback' | 'afterCompletion';

export interface CallOptions {
  propagation?: Propagation;
  isolation?: Isolation;
  batch?: boolean;
  timeoutMs?: number;
  waitMs?: number;
  leaseMs?: number;
  guard?: boolean;
  holdAtLeastMs?: number;
  idempotencyKey?: string;
  fingerprint?: number;
  confirmCommit?: boolean;
  /** Only on a call that makes no others. */
  retry?: number;
  /** Becomes a `signal` that is aborted after this long. */
  abortMs?: number;
}

export interface CallStep {
  do: 'call';
  /** Names it in traces. */
  id: number;
  /** `transaction` is the ORM's own call. */
  api: 'withLock' | 'withTransaction' | 'withLockedTransaction' | 'transaction';
  keys: string[];
  /** Those of them that it only shares. */
  shared?: string[];
  options: CallOptions;
  /** It only inserts, outside its caller's transaction, and must succeed unless something has gone wrong. */
  audit?: boolean;
  /** Every other call of its task has been answered before it starts, so it is no parallel branch. */
  fallback?: boolean;
  body: Step[];
}

/** An idempotency key is locked too. */
export function asksForKeys({ keys, options }: CallStep): boolean {
  return keys.length > 0 || options.idempotencyKey !== undefined;
}

export type Step =
  | CallStep
  /** `outer`: through the manager of the transaction that its call has suspended, if that is still open. */
  | { do: 'read'; row: string; variable: number; outer?: boolean }
  /** Replaces what was read into the variable. Does nothing if that read has not succeeded. */
  | { do: 'write'; row: string; variable: number; outer?: boolean }
  | { do: 'insert' | 'insertDuplicate' | 'throw' }
  /** `block` keeps the event loop busy. */
  | { do: 'sleep' | 'block'; ms: number }
  | { do: 'try'; body: Step[]; handler: Step[] }
  /** Nobody awaits the body of a `spawn`. */
  | { do: 'spawn' | 'detach'; body: Step[] }
  | { do: 'race'; ms: number; body: Step[] }
  | { do: 'all'; body: Step[]; other: Step[] }
  | { do: 'hook'; hook: HookName; body: Step[] };

/** What one request to the application does. */
export interface Task {
  process: number;
  at: number;
  body: Step[];
}

export type Fault =
  | { kind: 'freeze'; at: number; process: number; ms: number }
  | { kind: 'forget lease'; at: number; key: string }
  | { kind: 'evict'; at: number; process: number; key: string }
  /** Strikes the nth connection that is in use. Its process hears of it after `silentMs`. */
  | { kind: 'cut'; at: number; nth: number; silentMs: number }
  /** These strike the nth COMMIT that has something to store. */
  | { kind: 'refuse COMMIT' | 'lose COMMIT' | 'lose answer to COMMIT'; nth: number }
  /** Strikes the nth COMMIT that has nothing to store, such as that of a replay. */
  | { kind: 'lose empty COMMIT'; nth: number }
  /** The nth that has something to store spends `ms` in the network. If it `breaks`, only the process hears of that. */
  | { kind: 'delay COMMIT'; nth: number; ms: number; breaks: boolean }
  /** The nth that has something to store waits on the server, as for a standby. */
  | { kind: 'stall COMMIT'; nth: number; ms: number }
  /** The nth message to the database, whatever it says, or its answer, spends `ms` in the network. */
  | { kind: 'delay message' | 'delay answer'; nth: number; ms: number }
  /** Strikes the nth statement of the program that runs in a transaction. */
  | { kind: 'deadlock victim'; nth: number };

/** Plain data: the same program always runs the same way. */
export interface Program {
  /** Draws the latencies, and whatever the engine leaves to chance. */
  seed: number;
  dialect: 'postgres' | 'mysql';
  /** The server's default. */
  isolation: Isolation;
  store: boolean;
  /** Whether the store lacks `share` and `permit`. */
  exclusiveStore?: boolean;
  poolSize: number;
  latencyMs: number;
  /** Whether each process has a slow `onBegin`, and each call that begins a transaction returns a lazy result. */
  extras?: boolean;
  /** Whether BEGIN may be sent while the lease is asked for. */
  headStarts?: boolean;
  /** The process whose messages to the store are slow. */
  farFromStore?: number;
  /** The driver gives up on a request after this long, as with `query_timeout`. The server goes on with it. */
  driverTimeoutMs?: number | undefined;
  /** How the table of results starts, if there is one: empty, or with an expired result for each idempotency key. */
  results?: 'empty' | 'expired';
  tasks: Task[];
  faults: Fault[];
}
