import type { Connection, TransactionLink } from '../../contracts/connection';
import type { StatementSession } from '../../contracts/host';
import type { TransactionRef } from './internals';

/** A connection on which Prisma has an interactive transaction. */
export interface PrismaConnection extends Connection {
  /** Makes a request run on this connection. */
  readonly ref: TransactionRef;
  /** Set by a `release` that did not wait for its rollback. Never rejects. */
  readonly rollingBack?: Promise<void> | undefined;
  /** Sends one request of the user, which Prisma may turn into several statements. */
  follow?(send: () => Promise<unknown>): Promise<unknown>;
}

/** A connection with no transaction, on which a request commits by itself. */
export interface BareConnection {
  readonly ref: TransactionRef;
  /** Its `interrupt` stops the statement, and leaves the session to say how it ended. */
  readonly session: StatementSession;
  release(dirty: boolean): void | Promise<void>;
}

/** Gets each of the driver's own answers, before Prisma rewords its errors. */
export type Follow = (answer: Promise<unknown>) => Promise<unknown>;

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
  readonly borrow?: (follow: Follow) => Promise<BareConnection>;
  isConflict(error: unknown): boolean;
}

export function disconnected(): Error {
  return new Error('The Prisma client was disconnected while the transaction was starting or open.');
}

export function connectionOf(link: TransactionLink): PrismaConnection {
  return link.connection as PrismaConnection;
}
