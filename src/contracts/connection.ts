import type { TransactionControl } from './control';

/** How a transaction ended. `unknown` goes with `CommitUnknownError`. */
export type Completion = 'committed' | 'rolled-back' | 'unknown';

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
  /** The same, as the ORM stops. The connection is then released without waiting for the method, even with no key. */
  closing?(cause: unknown): void;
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
  /** The user is about to set a savepoint by hand. `inherited`: it was set before the transaction was adopted. */
  mark(inherited?: boolean): Mark;
  /** Takes the guards again after the user has rolled back to a savepoint by hand. */
  restoreGuards(): Promise<void>;
}

/** The points at which an ORM may have listeners of its own. */
export type Moment = `${'before' | 'after'}${'Begin' | 'Commit' | 'Rollback'}`;

/** One connection, for one transaction. */
export interface Connection {
  readonly control: TransactionControl;
  /** True while a stream has the connection, so that no other statement would be answered. */
  readonly streaming?: boolean;
  /** While it is busy in a way that hides the end of the session, as in a stream: asks whether that has its guards. */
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
