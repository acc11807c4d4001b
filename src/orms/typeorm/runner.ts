import type { DataSource, QueryRunner } from 'typeorm';
import type { Connection, TransactionLink } from '../../contracts/connection';
import type { Isolation } from '../../contracts/control';

/** A query runner, with the fields that TypeORM keeps to itself. */
export type Runner = Omit<QueryRunner, 'query' | 'isTransactionActive' | 'isReleased' | 'broadcaster'> & {
  broadcaster: QueryRunner['broadcaster'];
  query(sql: string, parameters?: unknown, structured?: boolean): Promise<unknown>;
  isTransactionActive: boolean;
  isReleased: boolean;
  transactionDepth: number;
};

export function asRunner(runner: QueryRunner): Runner {
  return runner as unknown as Runner;
}

export function asQueryRunner(runner: Runner): QueryRunner {
  return runner as unknown as QueryRunner;
}

/** The driver's own connection, once the runner has one. */
export function clientOf<Client = object | undefined>(runner: Runner): Client {
  return (runner as Runner & { databaseConnection: Client }).databaseConnection;
}

export function defaultIsolation({ options }: DataSource): Isolation | undefined {
  return (options as { isolationLevel?: Isolation }).isolationLevel;
}

/** Replaces methods on one object, never on its prototype. Returns the function that puts them back. */
export function override<T extends object>(target: T, methods: Partial<T>): () => void {
  const before = Object.keys(methods).map((name) => [name, target[name as keyof T]] as const);
  Object.assign(target, methods);
  return () => void Object.assign(target, Object.fromEntries(before));
}

const LINK = Symbol('transaction');

type Linked = { [LINK]?: TransactionLink | undefined };

/** The transaction of the library that the runner belongs to. */
export function linkOf(runner: object): TransactionLink | undefined {
  return (runner as Linked)[LINK];
}

export function setLink(runner: Runner, link: TransactionLink | undefined): void {
  (runner as Linked)[LINK] = link;
}

export function runnerOf(link: TransactionLink): Runner {
  return (link.connection as Connection & { runner: Runner }).runner;
}

/** Passed to `createQueryRunner()` and `connect()` by the library, whose own runners need no further checks. */
export const BY_LIBRARY = Symbol('by the library');
