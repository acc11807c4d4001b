import type { Connection, TransactionLink } from '../../contracts/database';
import type { TransactionRef } from './internals';

/** A connection on which Prisma has an interactive transaction. */
export interface PrismaConnection extends Connection {
  /** Makes a request run on this connection. */
  readonly ref: TransactionRef;
  /** Told of each query of the user that fails. */
  noteFailure?(): void;
}

/** One kind of database behind Prisma. */
export interface Driver {
  readonly hasGuard: boolean;
  /** See `Database.identity`. */
  readonly identity?: (() => string | null) | undefined;
  connect(): Promise<PrismaConnection>;
  isConflict(error: unknown): boolean;
}

export function connectionOf(link: TransactionLink): PrismaConnection {
  return link.connection as PrismaConnection;
}
