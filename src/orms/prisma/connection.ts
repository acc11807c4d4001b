import type { Connection, TransactionLink } from '../../contracts/database';
import type { TransactionRef } from './internals';

/** A connection on which Prisma has an interactive transaction. */
export interface PrismaConnection extends Connection {
  /** Makes a request run on this connection. */
  readonly ref: TransactionRef;
  /** Set by a `release` that did not wait for its rollback. Never rejects. */
  readonly rollingBack?: Promise<void> | undefined;
  /** Told of each query of the user that fails. */
  noteFailure?(): void;
}

/** One kind of database behind Prisma. */
export interface Driver {
  readonly hasGuard: boolean;
  /** See `Database.address`, where the client's settings do not show it. */
  readonly address?: () => string | undefined;
  /** See `Database.identity`. */
  readonly identity?: (() => string | null | undefined) | undefined;
  /** See `Database.poolSize`, where the client's settings do not show it. */
  readonly poolSize?: () => number | undefined;
  hasIdleConnection?(): boolean;
  connect(): Promise<PrismaConnection>;
  isConflict(error: unknown): boolean;
}

export function disconnected(): Error {
  return new Error('The Prisma client was disconnected while the transaction was open.');
}

export function connectionOf(link: TransactionLink): PrismaConnection {
  return link.connection as PrismaConnection;
}
