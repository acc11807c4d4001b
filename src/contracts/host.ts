import type { Completion, Connection, TransactionLink } from './connection';
import type { Isolation, TransactionControl } from './control';

/** The library, as an adapter sees it. */
export interface DatabaseHost {
  /** The transaction that the calling code's statements belong to. One that has rolled back still counts. */
  current(): TransactionLink | undefined;
  /** Whether the calling code is inside, or has suspended, an open transaction of this resource. */
  isInsideTransaction(): boolean;
  /** Whether the calling code relies on a key, even one that has been lost. */
  isUnderLock(): boolean;
  /** Whether the calling code has outlived the rollback of work under a key. Send its statements to `current`. */
  followsLockedRollback?(): boolean;
  /** The `performance.now()` at which the innermost running call was made. */
  callStartedAt?(): number | undefined;
  /** Whether a statement of the calling code outside any transaction must go through `autocommit`. */
  checksStatements(): boolean;
  /** Every statement of the user that belongs to no transaction of the library goes through here. */
  autocommit<T>(statement: AutocommitStatement<T>): Promise<T>;
  /** Open connections in here. A socket keeps its async context, and would pass a call's to its later users' listeners. */
  detach?<T>(work: () => T): T;
  /** Await it before the user's code takes a connection for itself. Rejects if that code's callers fill the pool. */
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
  foreignRead(snapshot: Snapshot, transaction?: ForeignTransaction): Promise<void> | undefined;
  /**
   * Call it as such a transaction begins. It may outlast a method that was given up on, so ask the result before each
   * statement but a rollback. That returns the error to refuse it with, once a key of that method has been lost.
   */
  watchKeys?(): (() => Error | undefined) | undefined;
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
  /** Whether the server is still running it, also after the driver has given up. The keys of a COMMIT last that long. */
  isRunning?(): Promise<boolean> | undefined;
  /** Whether it has its connection already, or gets it from another pool, such as a replica's. */
  connected?(): boolean;
  /** Whether, after `admit`, it may wait for the pool and cannot be stopped. Under any lock a write then gets `sendIn`. */
  readonly unstoppable?: boolean | undefined;
  /** Whether the pool may give it a connection that is left in a transaction. Under any lock it then gets `sendIn`. */
  readonly distrustsPool?: boolean | undefined;
  /** Its session, while it runs. With that, its wait for a lock of a transaction around it ends in an error. */
  session?(): StatementSession | undefined;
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
   * or has to wait after all, await it again. `recheck` does that without a promise, unless a key is in doubt.
   */
  send(admit: () => Promise<void>, recheck?: () => Promise<unknown> | undefined): Promise<T>;
  /** Sends it in a transaction that the library has begun for it. Leave it out if the statement cannot run in one. */
  sendIn?: ((link: TransactionLink) => PromiseLike<T>) | undefined;
}

/** The session that runs a statement outside the library's transactions. */
export interface StatementSession {
  readonly control: TransactionControl;
  /** Cancels the statement. The connection must not go back to the pool, whose next user the request could hit. */
  interrupt(): Promise<unknown>;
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
  /** The call that used it has failed, and gives up its keys. If it is still open, refuse its COMMIT with this error. */
  forbidCommit?(error: Error): void;
}

/** What a transaction's reads can see. */
export interface Snapshot {
  /** The `performance.now()` of its first statement, or `Infinity`. */
  readonly snapshotAt: number;
  /** Whether its reads miss what has been committed since. */
  keepsSnapshot(): Promise<boolean>;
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
