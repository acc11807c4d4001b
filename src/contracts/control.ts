import type { GuardInspector, NamedGuard } from './inspector';
import type { ResultTable, TableName } from './result-table';

export const ISOLATIONS = ['READ UNCOMMITTED', 'READ COMMITTED', 'REPEATABLE READ', 'SERIALIZABLE'] as const;

/** An SQL isolation level. */
export type Isolation = (typeof ISOLATIONS)[number];

/** Whether every read at this level sees the database as the transaction's first read did. */
export function keepsSnapshot(level: Isolation | undefined): boolean {
  return level === 'REPEATABLE READ' || level === 'SERIALIZABLE';
}

/** Guards of which any one will do in place of the one that was asked for. */
export interface Alternatives {
  readonly keys: readonly string[];
  /** Called by a control that has tried them, with the guard that it then asks for; or with nothing if all are taken. */
  tried(chosen: string | undefined): void;
}

/** The guards to take. */
export interface GuardRequest {
  readonly keys: readonly string[];
  /** Those of them that other sharers may hold too. A database with no such lock takes them like the rest. */
  readonly shared?: readonly string[] | undefined;
  /** 0 tries once. */
  readonly waitMs: number;
  /** How long the server lets the holder stay silent. */
  readonly leaseMs: number;
  /** A hint that trying first would waste a round trip. */
  readonly likelyBusy?: boolean;
  /** For a try at one key that is not shared. A control may ignore it. */
  readonly alternatives?: Alternatives | undefined;
}

/** The transaction to begin. */
export interface BeginRequest {
  readonly isolation: Isolation | undefined;
  readonly readOnly: boolean;
  readonly guard: GuardRequest | undefined;
}

/** With anything but `held`, nothing has changed and the request may be repeated. */
export type GuardResult = 'held' | 'busy' | 'deadlock';

/** What an error means for the transaction. */
export type Fault =
  /** The connection has gone, and a COMMIT under way may have got through. */
  | 'disconnected'
  /** The server ended the session before the statement. */
  | 'evicted'
  /** The server has rolled the whole transaction back. */
  | 'rolled-back'
  /** An earlier statement failed, and only a rollback is accepted. */
  | 'aborted'
  /** The server refused the statement. */
  | 'refused'
  /** It did not come from the server. */
  | 'other';

/** The SQL of one transaction. The library never calls two of these at once. */
export interface TransactionControl {
  /** Whether `commit` copes with savepoints that were never released, and that share a name. */
  readonly commitsSavepoints?: boolean;
  /** Whether a statement of the user may have committed the transaction, so that a rollback no longer undoes its work. */
  readonly committedEarly?: boolean;
  /** Whether a statement of the user has set something on the session that a rollback does not undo. */
  readonly changedSession?: boolean;
  /** BEGIN, with the guards held before the snapshot is taken. No failed statement may drop them. */
  begin(request: BeginRequest): Promise<GuardResult>;
  /** Adds guards. If the transaction is `fresh`, it has run no statement and its snapshot must follow them. */
  guard(request: GuardRequest, fresh: boolean): Promise<GuardResult>;
  /** Called after a rollback to a savepoint, with the guards that were added after BEGIN. Puts back what it undid. */
  restore?(request: GuardRequest): Promise<GuardResult>;
  /** Waits for guards without keeping them. */
  probe?(request: GuardRequest): Promise<GuardResult>;
  isolation(): Promise<Isolation>;
  /** Whether a read after a new guard could miss what was committed before it. */
  keepsSnapshot(): Promise<boolean>;
  /** The user's next statement may set a level, of the transaction or of the session. */
  beforeIsolationIsSet?(): Promise<unknown>;
  /** SQL that could not wait for that may have set one. */
  doubtIsolation?(): void;
  /** Sends the user's statement, and finds out whether it has ended the transaction. After a rollback it rejects. */
  watch?<T>(sql: string, send: () => PromiseLike<T>): PromiseLike<T>;
  /** The user's statement is sent in a way that may hide its error, as when a stream is closed early. */
  noteUnheard?(sql: string): void;
  /** After such a statement, call it before the next. It rejects if the transaction has gone. `commit` asks by itself. */
  confirmOpen?(): Promise<void> | undefined;
  /** The user's next statement may set a savepoint. */
  beforeSavepointIsSet?(): void;
  savepoint(name: string): Promise<void>;
  /**
   * The same, but other statements may follow before it is answered, and must fail if it does. Nothing, with nothing
   * sent, if this connection cannot do that.
   */
  savepointAhead?(name: string): Promise<unknown> | undefined;
  releaseSavepoint(name: string): Promise<void>;
  rollbackToSavepoint(name: string): Promise<void>;
  /**
   * Makes these guards, and no others, outlast the `commit` or `rollback` that ends the transaction, and its `cleanUp`.
   * After that come `ping`, a `begin` that keeps them too, or another `rollback`. See `Connection.successor`.
   */
  keepGuards?(keys: readonly string[]): Promise<void>;
  /** Whether it has a transaction open just to keep guards, which `begin` would undo. */
  readonly keepsGuardsInTransaction?: boolean;
  /** Whether a `commit` that the server refused has taken the kept guards with it. */
  readonly lostGuards?: boolean;
  /** Called then, as the connection is closed: once no COMMIT on another connection relies on them. */
  freeLostGuards?(): void;
  /** False if the server rolled back instead. */
  commit(): Promise<boolean>;
  /** Also undoes a `begin` that failed. */
  rollback(): Promise<void>;
  /** Frees what outlasts the transaction, after `commit` or `rollback`. Returns a promise only if there is any. */
  cleanUp?(): Promise<void> | undefined;
  /**
   * Whether the other's statement waits for a lock of this transaction, even behind other waiters. Where a pooler
   * hides the sessions, the other's transaction is known by its age. It must leave this one as it was.
   * `outside`: a stream has this connection, so it must ask on another.
   */
  blocks?(other: TransactionControl, minAgeMs: number, maxAgeMs: number, from?: 'outside'): Promise<boolean>;
  /**
   * The one that is called while another goes unanswered. It asks, on a connection outside the pool, whether the session
   * has ended or lost the key's guard: false if the server cannot tell. No answer before `done` counts as true.
   */
  sessionEnded?(key: string, done: AbortSignal): Promise<boolean>;
  /**
   * Whether the server is at work on a statement of this session, which must also have the guard if one is named. It
   * asks outside the pool, at any time.
   */
  isRunning?(guardKey?: string): Promise<boolean>;
  /** A text that is equal, at this moment, for connections to one database. It asks outside the pool, at any time. */
  describeServer?(): Promise<string>;
  /** Shows the server that the holder is alive. It gets the `notes` of a session that has had its guards for long. */
  ping?(notes?: readonly string[]): Promise<void>;
  /** Returns a promise if the next statement could wait in the driver: behind a stream, or a statement that timed out. */
  drained?(): Promise<unknown> | undefined;
  /** The user's next statement opens a cursor, during which only other connections can tell of this session. */
  beforeCursorIsOpened?(): Promise<unknown> | undefined;
  /** True while a ping would go unanswered, and the server evicts nobody. `isRunning` is asked in its place. */
  readonly cannotPing?: boolean;
  /** For each guard of this session, a text that names its holder to an inspector in another process. */
  notes?(guards: readonly NamedGuard[]): string[];
  /** Shows the notes of any sessions of this pool, from outside it, for NOTE_REFRESH_MS at least or until `done`. */
  postNotes?(notes: readonly string[], done: AbortSignal): Promise<unknown>;
  /** One that asks on this connection, and leaves its transaction as it was; or outside the pool, at any time. */
  inspector?(from: 'session' | 'outside'): GuardInspector;
  /**
   * For an error of the user's statement that may hide a rollback: asks the server, after which `classify` knows.
   * Returns a promise only if there is any doubt.
   */
  investigate?(error: unknown): Promise<void> | undefined;
  /**
   * Without this, `idempotencyKey` and `confirmCommit` are refused. From `outside`, each statement commits
   * by itself on a connection outside the pool, at any time.
   */
  results?(table: TableName, from?: 'outside'): ResultTable;
  classify(error: unknown): Fault;
  /** Whether the server's refusal of `commit` proves that nothing was stored. Without this, every refusal does. */
  provesRollback?(error: unknown): boolean;
}
