import type { Connection, TransactionLink } from './connection';
import type { Isolation } from './control';
import type { DatabaseHost } from './host';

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
