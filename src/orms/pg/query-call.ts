// The ways to call `query` in node-postgres.
import { AsyncResource } from 'node:async_hooks';
import type { EventEmitter } from 'node:events';
import { Readable } from 'node:stream';
import { callbackify } from 'node:util';
import type { PgSession } from '../../sql/pg-client';
import { UNKNOWN_SQL } from '../../sql/statement-text';

export type Method = (...args: unknown[]) => unknown;
export type PgClient = PgSession & EventEmitter & Record<'query' | 'release' | 'end', Method>;

interface Query {
  readonly text?: string;
  readonly cursor?: Query;
  readonly callback?: unknown;
  readonly submit?: unknown;
}

export function textOf(query: unknown): string {
  return typeof query === 'string' ? query : ((query as Query)?.text ?? (query as Query)?.cursor?.text ?? UNKNOWN_SQL);
}

/** Whether it is a cursor, a stream or COPY, which has the connection for as long as its user likes. */
export function isSubmittable(query: unknown): query is { handleError(error: unknown, connection: unknown): void } {
  return typeof (query as Query | undefined)?.submit === 'function';
}

/** Up to 8.23.0, pg leaves its callback on the object that it is given. A pool takes no callback from there. */
export function withoutOwnCallback(query: unknown): unknown {
  if (typeof query !== 'object' || !query || isSubmittable(query)) return query;
  // These may be getters of a class, as with a template tag.
  const { text, values, name, rowMode, types } = query as Record<string, unknown>;
  return { ...query, text, values, name, rowMode, types, callback: undefined };
}

/** Calls `send` without any callback. The callback then runs in its caller's context, which it would not in pg. */
export function withCallback(args: unknown[], send: (args: unknown[]) => Promise<unknown>): unknown {
  const inQuery = (args[0] as Query | undefined)?.callback;
  const callback = args.findLast((arg) => typeof arg === 'function') ?? inQuery;
  if (!callback) return send(args);
  const [query, values] = args.filter((arg) => arg !== callback);
  const plain = inQuery ? withoutOwnCallback(query) : query;
  return callbackify(() => send([plain, values]))(callback as Method);
}

function bound(arg: unknown): unknown {
  return typeof arg === 'function' ? AsyncResource.bind(arg as Method) : arg;
}

/** Does the same for a submittable: for its own callback, and for those of a cursor. Returns the arguments to send. */
export function bindCallbacks(args: unknown[]): unknown[] {
  const query = args[0] as Record<string, unknown>;
  if (query.callback) query.callback = bound(query.callback);
  for (const name of query instanceof Readable ? [] : ['read', 'close']) {
    const method = query[name];
    if (typeof method === 'function')
      query[name] = (...given: unknown[]): unknown => method.apply(query, given.map(bound));
  }
  return args.map(bound);
}
