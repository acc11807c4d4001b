import type { Isolation } from '../../contracts/control';
import { hasMethods, isRecord } from '../../support/check-options';

// Prisma's public API cannot put a query into a transaction that its caller knows nothing of. These are the parts
// of a client that can, and they have one shape in Prisma 6 and 7.

export interface TransactionOptions {
  readonly maxWait?: number | undefined;
  readonly timeout?: number | undefined;
  readonly isolationLevel?: string | undefined;
}

/** Prisma's defaults for those limits. */
export const PRISMA_MAX_WAIT = 2000;
export const PRISMA_TIMEOUT = 5000;

/** What a request carries to say which transaction it is part of. */
export interface TransactionRef {
  /** `array` and `none` are the library's own. Prisma sends a query of an `itx` once, and then repeats its result. */
  readonly kind: 'itx' | 'batch' | 'array' | 'none';
  readonly id: string;
  /** Marks the library's own SQL, which has its turn already. */
  readonly own?: true;
  /** Of a `batch`: a barrier that counts the calls of its `then`, and opens when every query has come. */
  readonly lock?: PromiseLike<void>;
}

export interface Request {
  readonly action: string;
  readonly modelName?: string;
  readonly args?:
    | { readonly query?: unknown; readonly data?: unknown; readonly select?: object; readonly include?: object }
    | undefined;
  readonly transaction?: TransactionRef | undefined;
  /** How Accelerate's extension asks for its cache. */
  readonly customDataProxyFetch?: unknown;
}

/** That of a query extension. */
export type QueryCallback = (given: {
  readonly __internalParams: Request;
  readonly query: (args: unknown, request?: Request) => LazyPromise;
}) => Promise<unknown>;

export interface LazyPromise extends PromiseLike<unknown> {
  readonly [Symbol.toStringTag]?: string;
  requestTransaction?(ref: TransactionRef): PromiseLike<unknown>;
}

export interface DriverAdapter {
  /** The driver's pool, or SQLite's one connection. */
  readonly client: object;
  startTransaction(isolation?: string): Promise<unknown>;
  /** Throws a driver's error as Prisma's. */
  onError(error: unknown): never;
  dispose(): Promise<void>;
}

export interface AdapterFactory {
  readonly adapterName: string;
  /** The user's own pool of pg. */
  readonly externalPool?: object | null;
  readonly config?: {
    connectionString?: string;
    host?: string;
    port?: number;
    database?: string;
    max?: number;
    connectionLimit?: number;
  };
  connect(): Promise<DriverAdapter>;
}

export interface Client {
  /** The object that all extended and transaction clients inherit from. */
  readonly _originalClient: Client;
  readonly _activeProvider: string;
  readonly _clientVersion: string;
  readonly _runtimeDataModel: { readonly models: Record<string, { fields: { name: string; kind: string }[] }> };
  readonly _engineConfig: {
    readonly adapter?: AdapterFactory;
    readonly transactionOptions: TransactionOptions;
    readonly logQueries?: boolean;
    readonly logEmitter: { emit(name: 'query', event: object): unknown };
  };
  readonly _engine: {
    readonly name: string;
    /** What `$disconnect()` calls. */
    stop(): Promise<void>;
    transaction(action: 'start' | 'commit' | 'rollback', headers: object, argument: object): Promise<{ id: string }>;
  };
  readonly _extensions: { isEmpty(): boolean; getAllQueryCallbacks(model: string, operation: string): QueryCallback[] };
  readonly _requestHandler: { request(request: Request): Promise<unknown> };
  _request(request: Request): Promise<unknown>;
  /** Follows the query extensions. */
  _executeRequest(request: Request): Promise<unknown>;
  _createPrismaPromise(send: (ref?: TransactionRef) => Promise<unknown>): LazyPromise;
  _createItxClient(ref: TransactionRef, scopeId: string, scopeState: { stack: string[] }): Client;
  _transactionWithCallback(call: {
    callback: (client: Client) => PromiseLike<unknown>;
    options?: TransactionOptions;
  }): Promise<unknown>;
  _transactionWithArray(call: { promises: LazyPromise[]; options?: TransactionOptions }): Promise<unknown>;
  $executeRawInternal(ref: TransactionRef, method: string, args: [string]): Promise<unknown>;
  $queryRawInternal(ref: TransactionRef, method: string, args: [string]): Promise<Record<string, unknown>[]>;
}

const METHODS = [
  '_request',
  '_executeRequest',
  '_createPrismaPromise',
  '_createItxClient',
  '_transactionWithCallback',
  '_transactionWithArray',
];

/** The client behind any extensions, or `undefined` if this is no whole client of a known shape. */
export function baseOf(client: unknown): Client | undefined {
  if (!isRecord(client) || !hasMethods(client, '$connect', '$transaction')) return undefined;
  const base = client._originalClient as Client;
  const known =
    hasMethods(base, ...METHODS) &&
    hasMethods(base._requestHandler, 'request') &&
    hasMethods(base._extensions, 'isEmpty', 'getAllQueryCallbacks') &&
    hasMethods(base._engine, 'transaction');
  return known ? base : undefined;
}

export const LEVEL_NAMES: Record<Isolation, string> = {
  'READ UNCOMMITTED': 'ReadUncommitted',
  'READ COMMITTED': 'ReadCommitted',
  'REPEATABLE READ': 'RepeatableRead',
  SERIALIZABLE: 'Serializable',
};

export function toIsolation(levelName: string | undefined): Isolation | undefined {
  return (Object.keys(LEVEL_NAMES) as Isolation[]).find((isolation) => LEVEL_NAMES[isolation] === levelName);
}
