// The ways to call `query` in node-postgres.
import type { EventEmitter } from 'node:events';
import { callbackify } from 'node:util';
import type { PgSession } from '../../sql/pg-client';

export type Method = (...args: unknown[]) => unknown;
export type PgClient = PgSession & EventEmitter & Record<'query' | 'release' | 'end', Method>;

interface Query {
  readonly text?: string;
  readonly cursor?: Query;
  readonly callback?: unknown;
  readonly submit?: unknown;
}

/** For a statement that is given by its name alone. It counts as a read and as a write. */
const UNKNOWN = 'SELECT unknown()';

export function textOf(query: unknown): string {
  return typeof query === 'string' ? query : ((query as Query)?.text ?? (query as Query)?.cursor?.text ?? UNKNOWN);
}

/** Whether it is a cursor, a stream or COPY, which has the connection for as long as its user likes. */
export function isSubmittable(query: unknown): query is { handleError(error: unknown, connection: unknown): void } {
  return typeof (query as Query | undefined)?.submit === 'function';
}

/** Calls `send` without any callback. The callback then runs in its caller's context, which it would not in pg. */
export function withCallback(args: unknown[], send: (args: unknown[]) => Promise<unknown>): unknown {
  const inQuery = (args[0] as Query | undefined)?.callback;
  const callback = args.findLast((arg) => typeof arg === 'function') ?? inQuery;
  if (!callback) return send(args);
  const [query, values] = args.filter((arg) => arg !== callback);
  const plain = inQuery ? Object.create(query as object, { callback: { value: undefined } }) : query;
  return callbackify(() => send([plain, values]))(callback as Method);
}
