import type { Isolation, TransactionControl } from './control';

/** How a transaction ended. `unknown` goes with `CommitUnknownError`. */
export type Completion = 'committed' | 'rolled-back' | 'unknown';

/** An ORM, as the library sees it. The library decides when things happen, and the adapter how. */
export interface Database {
  /** The ORM object. Adapters of one resource share its transactions. */
  readonly resource: object;
  /** Equal for resources that lead to one database, whose guards would wait for each other. */
  readonly address?: string | undefined;
  /** The same as the server tells it, where the settings may be hidden. `null` until the first transaction. */
  readonly identity?: string | null | undefined;
  /** True where only one transaction can be open at a time, as in SQLite. */
  readonly singleConnection?: boolean;
  /** The most connections that the pool opens. It shows at once that calls wait for a pool which their callers fill. */
  readonly poolSize?: number | undefined;
  /** The level that the ORM's settings give a transaction that names none. */
  readonly defaultIsolation?: Isolation | undefined;
  /** Whether locked calls take a guard. Throws if they cannot, and the user has not agreed to that. */
  usesGuard(): boolean;
  /** Called before each call. Throws if the ORM is in a state in which calls would be unsafe. */
  admit?(): void;
  /** Starts routing the ORM's statements. Returns the function that `close()` calls. */
  attach(host: DatabaseHost): () => void;
  /**
   * Whether `connect` would not wait, and nobody listens for `beforeBegin`. The library may then send `begin` before
   * `bind`, while it asks for the lease, and may roll back and release without ever binding.
   */
  canBeginAtOnce?(): boolean;
  /** Takes a connection to the primary from the pool. */
  connect(): Promise<Connection>;
  /** The open transaction behind the `transaction` option. Throws if there is none. */
  resolve?(handle: object): TransactionLink;
  /** Whether the error is a serialization failure or a deadlock. */
  isConflict(error: unknown): boolean;
  /** For an ORM that wraps every error: what a method's caller gets in place of the error that the method threw. */
  unwrap?(error: unknown): unknown;
}

/** The library, as an adapter sees it. */
export interface DatabaseHost {
  /** The transaction that the calling code's statements belong to. One that has rolled back still counts. */
  current(): TransactionLink | undefined;
  /** Whether the calling code is inside, or has suspended, an open transaction of this resource. */
  isInsideTransaction(): boolean;
  /** Whether the calling code relies on a key, even one that has been lost. */
  isUnderLock(): boolean;
  /** The `performance.now()` at which the innermost running call was made. */
  callStartedAt?(): number | undefined;
  /** Whether a statement of the calling code outside any transaction must go through `autocommit`. */
  checksStatements(): boolean;
  /** Every statement of the user that belongs to no transaction of the library goes through here. */
  autocommit<T>(statement: AutocommitStatement<T>): Promise<T>;
  /** Open connections in here. A socket keeps its async context, and would pass a call's to its later users' listeners. */
  detach?<T>(work: () => T): T;
  /** Await it before the user's code takes a connection for itself. Rejects if locks around that code fill the pool. */
  awaitSpareConnection?(): Promise<unknown> | undefined;
  /** Runs the ORM's own transaction call: a new transaction, or a savepoint in the current or given one. */
  transact<T>(options: NativeTransactionOptions, work: (link: TransactionLink) => PromiseLike<T>): Promise<T>;
  /**
   * The same for an ORM's transaction call whose callback the adapter cannot get hold of. Nothing if the storage of the
   * context does not allow it.
   */
  begin?(options: NativeTransactionOptions): Promise<OpenTransaction> | undefined;
  /** Takes charge of the locks and hooks of a transaction that the user began, and will end. `fresh`: it has run nothing. */
  adopt(connection: Connection, fresh: boolean, snapshotAt?: number): AdoptedTransaction;
  /** Reports a write in a transaction that the library knows nothing of. Throws if a lock would end before it. */
  foreignWrite(transaction: ForeignTransaction): void;
  /** Reports a read in such a transaction. Rejects if it could miss what a lock's last holder wrote. */
  foreignRead(snapshot: Snapshot): Promise<void> | undefined;
  /** A place for the hooks of a transaction that the ORM runs by itself. */
  deferHooks?(): OrmHooks;
  /** Runs code that a transaction waits for outside any call, such as the ORM's listeners. */
  runListeners?<T>(listeners: Listeners, work: () => T): T;
  /** Whether the calling code is such code, and a transaction of the library on this resource still waits for it. */
  isInListener?(): boolean;
}

/** One run of a transaction's listeners. */
export interface Listeners {
  /** Whether the transaction still waits for them. */
  readonly running: boolean;
  /** The transaction, if the library has charge of it. */
  readonly link: TransactionLink | undefined;
  /** Where their hooks go, if the ORM began it. */
  readonly hooks: OrmHooks | undefined;
}

/** The hooks of a transaction that the ORM runs by itself. */
export interface OrmHooks {
  readonly isEmpty: boolean;
  /** For a savepoint. Returns the function that drops the hooks registered since. */
  mark(): () => void;
  /** Runs those of that kind. Returns a promise only if any have yet to run. */
  beforeCommit(): Promise<void> | undefined;
  /** Returns the function that runs the others. It may be given a better cause, and never rejects. */
  end(completion: Completion, cause: unknown): (cause?: unknown) => Promise<void>;
}

/** A statement outside the library's transactions. */
export interface AutocommitStatement<T> {
  writes(): boolean;
  /** False only if the rows that exist cannot affect it, as with a plain INSERT. */
  reads(): boolean;
  /** Whether it is a read that may wait for a row, as with FOR UPDATE. */
  locksRows?(): boolean;
  /** Whether it is the COMMIT of a transaction that the user began. */
  commits?(): boolean;
  /** Whether, after this error, it may yet be stored. Its keys are then kept for a lease. */
  mayLandAfter?(error: unknown): boolean;
  /** Whether it has its connection already. */
  connected?(): boolean;
  /** Whether, after `admit`, it may wait for the pool and cannot be stopped. Under any lock a write then gets `sendIn`. */
  readonly unstoppable?: boolean | undefined;
  /** Whether the pool may give it a connection that is left in a transaction. Under any lock it then gets `sendIn`. */
  readonly distrustsPool?: boolean | undefined;
  /** Stops it, if it is still running when one of its keys is lost. */
  readonly cancellation?:
    | {
        /** Asks the server. It is called again and again. */
        send(): Promise<unknown>;
        /** Whether the statement's error says that it was stopped. */
        caused(error: unknown): boolean;
        /** For a statement that goes on after `send` has resolved. Never rejects. */
        readonly streamEnded?: Promise<unknown> | undefined;
      }
    | undefined;
  /**
   * Sends it as the ORM would. Await `admit` just before that, after any wait for the pool. If the adapter adds a COMMIT,
   * await it again before that one.
   */
  send(admit: () => Promise<void>): Promise<T>;
  /** Sends it in a transaction that the library has begun for it. Leave it out if the statement cannot run in one. */
  sendIn?: ((link: TransactionLink) => PromiseLike<T>) | undefined;
}

/** What the ORM's own transaction call asks for. */
export interface NativeTransactionOptions {
  readonly isolation?: Isolation | undefined;
  readonly readOnly?: boolean | undefined;
  readonly waitMs?: number | undefined;
  readonly timeoutMs?: number | undefined;
  readonly within?: TransactionLink | undefined;
  /** For work that cannot run twice, whatever the defaults say. */
  readonly retry?: false | undefined;
  /** For a transaction that the user did not ask of the library: it has no defaults, events or `onBegin`. */
  readonly plain?: boolean | undefined;
}

/** A transaction that the user began by hand and has not handed to the call that writes in it. */
export interface ForeignTransaction {
  /** The `performance.now()` of its start. */
  readonly startedAt: number;
  readonly open: boolean;
  /** Set while its COMMIT or ROLLBACK is under way. Never rejects. */
  readonly ending?: Promise<unknown> | undefined;
}

/** What a transaction's reads can see. */
export interface Snapshot {
  /** The `performance.now()` of its first statement, or `Infinity`. */
  readonly snapshotAt: number;
  /** Whether its reads miss what has been committed since. */
  keepsSnapshot(): Promise<boolean>;
}

/** A savepoint that the user sets by hand. Call it after a rollback to that. */
export interface Mark {
  (): void;
  /** Call this after its release. */
  release?(): void;
  /** Call this instead after a rollback that keeps the savepoint. */
  rewind?(): void;
  /** Whether it has gone with a savepoint of the library around it. */
  hasGone?(): boolean;
}

/** A transaction, as an adapter sees it. */
export interface TransactionLink {
  readonly connection: Connection;
  readonly state: 'open' | Completion;
  /**
   * Every statement of the user goes through here. It is sent in its turn, refused after a rollback, and after a
   * commit run by `outside`. `writes` and `reads` are seldom asked, and mean what they do in `AutocommitStatement`.
   */
  statement<T>(
    send: () => PromiseLike<T>,
    outside: () => PromiseLike<T>,
    writes?: () => boolean,
    reads?: () => boolean,
  ): Promise<T>;
  /** Whether any code in it has relied on a key. */
  hasKeys?(): boolean;
  /** Whether it is open, and keeps every key that the calling code relies on. */
  keepsCallersKeys?(): boolean;
  /** Where several calls share the transaction, as in a batch: an object that stands for the calling code's. */
  member?(): object | undefined;
  /** The connection has broken. */
  broken(cause: unknown): void;
  /** A statement has failed unseen: after `send` had resolved, as a stream can, or before the transaction was adopted. */
  failedLate?(error: unknown): void;
  /** The user has got hold of the driver's connection, and may read or write unseen. */
  touch?(): void;
  /** Call it before a statement that cannot wait for its turn in `statement`. Throws if that may not be sent. */
  admit?(reads?: () => boolean): void;
  /**
   * For a handle, such as a `tx`, that the calling code is given in a savepoint. Ask the result before each use of the
   * handle. Once that savepoint is undone, it returns the error for code that is not in the transaction.
   */
  refusalForHandle?(): (() => Error | undefined) | undefined;
  /** The user is about to set a savepoint by hand. */
  mark(): Mark;
  /** Takes the guards again after the user has rolled back to a savepoint by hand. */
  restoreGuards(): Promise<void>;
}

/** A transaction that the user ends. The adapter passes the user's COMMIT or ROLLBACK through here. */
export interface AdoptedTransaction {
  readonly link: TransactionLink;
  commit(): Promise<void>;
  rollback(): Promise<void>;
}

/** A transaction or a savepoint of the library, whose work runs in the ORM's own async function. */
export interface OpenTransaction extends AdoptedTransaction {
  /** Makes the rest of that function the work. Call it there, after an `await`, or its caller would be included. */
  enter(): void;
}

/** The points at which an ORM may have listeners of its own. */
export type Moment = `${'before' | 'after'}${'Begin' | 'Commit' | 'Rollback'}`;

/** One connection, for one transaction. */
export interface Connection {
  readonly control: TransactionControl;
  /** True while a stream has the connection, so that no other statement would be answered. */
  readonly streaming?: boolean;
  /** While `streaming`, where that hides the end of the session: asks on another connection if it has its guards. */
  guardsStand?(): Promise<boolean> | undefined;
  /** Called once, before anything else is sent, unless `Database.canBeginAtOnce` allows otherwise. */
  bind(link: TransactionLink): void;
  /**
   * Tells the ORM's listeners of a transaction or a savepoint. Returns a promise only if there are any.
   * `handedOn`: the session has gone to other work, so their statements need another.
   */
  announce?(moment: Moment, savepoint: boolean, handedOn?: boolean): Promise<void> | undefined;
  /** Cancels the statement that is running. With `keepSession`, other work still needs the session's guards. */
  interrupt?(keepSession?: boolean): Promise<void>;
  /**
   * The same session and `control`, for another transaction, after `keepGuards`. The library releases only the last
   * successor. Without this and `keepGuards`, a child that outlives its parent's transaction loses the key.
   */
  successor?: (() => Connection | Promise<Connection>) | undefined;
  /** Gives the connection back. A dirty one may still have a transaction or a lock, so it must be destroyed. */
  release(dirty: boolean): void | Promise<void>;
}
