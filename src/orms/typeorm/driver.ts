import type { DataSource, QueryRunner } from 'typeorm';
import type { TransactionControl } from '../../contracts/control';
import type { DatabaseHost } from '../../contracts/host';
import type { Begun } from '../../sql/dialects';
import { isWrite, isWriteOrDdl } from '../../sql/statement-text';
import type { Wait } from '../../support/promises';
import type { Shutdown } from '../base/shutdown';
import { asRunner, BY_LIBRARY, type Runner } from './runner';

/** One kind of database behind TypeORM. */
export interface Driver {
  readonly hasGuard: boolean;
  readonly singleConnection?: boolean;
  /** Whether the control goes through the runner's own methods, which keep its depth and flags themselves. */
  readonly usesRunner?: boolean;
  /** Whether a connection answers other statements while a stream is open. */
  readonly interleavesStreams?: boolean;
  /** Whether DDL commits the transaction that it is sent in. */
  readonly commitsDdl?: boolean;
  readonly status?: StatusReader;
  /** Where `destroy()` would end the connections that are in use. */
  readonly shutdown?: Shutdown;
  /** See `Database.identity`. */
  identity?(): string | null;
  /** A runner for one transaction, with its connection. */
  connect(): Promise<Runner>;
  /** Where a statement waits for a connection that others use too: sends it, with a check at the end of that wait. */
  readonly recheckInTurn?: <T>(runner: Runner, check: () => Wait, send: () => Promise<T>) => Promise<T>;
  /** Takes over a runner that is connected. `begun`: the user has started its transaction. */
  open(runner: Runner, begun: Begun | undefined): Session;
  isConflict(error: unknown): boolean;
  /** The runner's connection goes back to the pool, with a level that SQL has set for its next transaction. */
  noteLeftLevel?(runner: Runner): void;
}

/**
 * With `autocommit` and `manual` it has no transaction, but with `manual` its next statement begins one. With `open` and
 * `snapshot` it has one, whose reads with `snapshot` may miss what has been committed since.
 */
export type SessionStatus = 'autocommit' | 'manual' | 'open' | 'snapshot';

/** Finds out whether the session of a connected runner is in a transaction. */
export interface StatusReader {
  /** By the server's last answer, which on MySQL must be given. */
  seemsOpen(runner: Runner, result?: unknown): boolean;
  /** Whether it has a transaction that BEGIN would leave as it is. */
  outlastsBegin?(runner: Runner): boolean;
  /** Whether a statement has failed, after which COMMIT rolls back. */
  isAborted?(runner: Runner): Promise<boolean>;
  /** Whether the error has undone the transaction, after which COMMIT succeeds and stores nothing of it. */
  rollsBack?(error: unknown): boolean;
  /** Whether the driver is running a statement or a stream. */
  isBusy(runner: Runner): boolean;
  ask(runner: Runner): Promise<SessionStatus>;
}

/** A DataSource's driver, and its newest configuration. */
export interface Source {
  readonly driver: Driver;
  readonly host: () => DatabaseHost | undefined;
}

/** A driver's hold on one runner. */
export interface Session {
  readonly control: TransactionControl;
  /** Reports a connection that breaks while it is idle. Returns the function that stops doing so. */
  watch?(onBroken: (cause: unknown) => void): (destroyed: boolean) => void;
  /** See `Connection.guardsStand`. */
  guardsStand?(): Promise<boolean>;
  /** Resolves with true when the server has answered. Nothing if the driver is running a statement. */
  answersIfIdle?(): Promise<boolean> | undefined;
  interrupt?(): Promise<void>;
  /** Keeps the connection from going back to the pool. */
  destroy?(): void;
  /** Called when a transaction that the user began has ended. */
  readonly handBack?: (() => Promise<void>) | undefined;
}

export function writesIn({ commitsDdl }: Driver, sql: string): boolean {
  return commitsDdl ? isWrite(sql) : isWriteOrDdl(sql);
}

export function connected(runner: Runner): Promise<Runner> {
  return (runner.connect as (by: symbol) => Promise<unknown>)(BY_LIBRARY).then(() => runner);
}

/** A runner that only the gate of a transaction will use, so that nothing else need watch it. */
export function gatedRunner(dataSource: DataSource): Runner {
  const create = dataSource.createQueryRunner as (mode: 'master', by: symbol) => QueryRunner;
  return asRunner(create.call(dataSource, 'master', BY_LIBRARY));
}
