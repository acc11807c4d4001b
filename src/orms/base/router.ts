import type { Isolation } from '../../contracts/control';

/** What the ORM's own transaction call asks for. A savepoint cannot change either. */
export interface SqlTransactionOptions {
  readonly isolation?: Isolation | undefined;
  readonly readOnly?: boolean | undefined;
}

/** What an adapter passes the ORM's statements and transaction calls through. */
export interface SqlRouter<Client> {
  /** Calls `send` with the connection of the transaction, in its turn; outside one, with a connection from the pool. */
  query<T>(sql: string, send: (client: Client) => PromiseLike<T>): Promise<T>;
  /** Runs `work` in a new transaction; inside one, in a savepoint. The router that `work` gets stays with that one. */
  transaction<T>(work: (router: SqlRouter<Client>) => PromiseLike<T>, options?: SqlTransactionOptions): Promise<T>;
  /** Whether `query` would join a transaction. */
  isInTransaction(): boolean;
  /** Whether a read must come from the primary, and from no cache. */
  needsFreshReads(): boolean;
}
