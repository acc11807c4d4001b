import type { Database } from '../../contracts/database';
import type { LockStore } from '../../contracts/lock-store';
import type { ContextStorage } from '../../engine/storage';

/** A table of numbers by id, reached through the ORM as an application would. */
export interface ConformanceRows {
  /** Fails in the database if the id exists. */
  insert(id: string, value: number): Promise<unknown>;
  update(id: string, value: number): Promise<unknown>;
  read(id: string): Promise<number | undefined>;
}

/** What the conformance suite runs against. Its pool needs five connections. */
export interface ConformanceSubject {
  readonly database: Database;
  readonly locks?: LockStore | undefined;
  readonly storage?: ContextStorage | undefined;
  readonly rows: ConformanceRows;
  /** The ORM's own transaction call. */
  transaction<T>(work: () => Promise<T>): Promise<T>;
}
