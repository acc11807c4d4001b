import type { EventEmitter } from 'node:events';
import type { Socket } from 'node:net';
import { sendOwn } from './own-statements';
import type { SqlResult } from './sql-channel';

/** pg's `Connection`. */
export interface PgWire extends EventEmitter {
  readonly stream: Partial<Socket>;
  connect(portOrPath: number | string, host?: string): void;
  cancel(processId: number, secretKey: number): void;
}

type Query = { cursor?: unknown; state?: string } | null | undefined;

type Answered = (error: Error | null, results: SqlResult | SqlResult[]) => void;

/** What a client of `pg` knows of its session. */
export interface PgSession {
  readonly host: string;
  readonly port: number;
  readonly processID: number;
  readonly secretKey: number;
  /** A client of pg-native has `native` instead. */
  readonly connection?: PgWire;
  readonly native?: { cancel(done: (error?: Error) => void): void };
  readonly readyForQuery?: boolean;
  readonly _activeQuery?: Query;
  readonly activeQuery?: Query;
  readonly connectionParameters: { query_timeout?: number | false | undefined };
  /** Older versions lack it. */
  getTransactionStatus?(): string | null;
  query(query: string, answered: Answered): void;
}

export function runningQuery(client: PgSession): Query {
  const query = '_activeQuery' in client ? client._activeQuery : client.activeQuery;
  // pg-native keeps the last one.
  return query?.state === 'end' || query?.state === 'error' ? undefined : query;
}

const statuses = new WeakMap<PgSession, string | undefined>();

/** As of the server's last answer. An older pg does not keep that, so it is unknown until the next one. */
export function transactionStatus(client: PgSession): string | undefined {
  if (!client.getTransactionStatus && !statuses.has(client)) {
    statuses.set(client, undefined);
    client.connection?.prependListener('readyForQuery', ({ status }) => statuses.set(client, status));
  }
  return client.getTransactionStatus?.() ?? statuses.get(client);
}

export function isInTransaction(client: PgSession): boolean | undefined {
  const status = transactionStatus(client);
  return status ? status !== 'I' : undefined;
}

/** An error reaches its caller before the status does, so a connection that is not yet at rest does not count. */
export function restsInTransaction(client: PgSession): boolean {
  return isInTransaction(client) === true && client.readyForQuery !== false && !runningQuery(client);
}

/** Before its connection is closed. A cursor would wait for the server to confirm its end, and its stream never fail. */
export function abandonCursor(client: PgSession): void {
  const query = runningQuery(client);
  const cursor = (query?.cursor ?? query) as { close?(done?: () => void): unknown } | null | undefined;
  if (cursor?.close) cursor.close = (done) => (done ? void setImmediate(done) : Promise.resolve());
}

/** In one message. A wait for guards has a limit of its own, which the pool's `query_timeout` must not cut short. */
export function sendTogether(client: PgSession, statements: readonly string[]): Promise<SqlResult> {
  const text = statements.join('; ');
  const settings = client.connectionParameters;
  const limit = settings.query_timeout;
  // An older pg ignores the limit of a single query.
  if (limit && text.includes('lock_timeout')) settings.query_timeout = false;
  const answer = new Promise<SqlResult>((resolve, reject) => {
    const answered: Answered = (error, results) =>
      error ? reject(error) : resolve(Array.isArray(results) ? combine(results) : results);
    sendOwn(() => client.query(text, answered));
  });
  settings.query_timeout = limit;
  return answer;
}

function combine(results: readonly SqlResult[]): SqlResult {
  return { rows: results.findLast(({ rows }) => rows.length > 0)?.rows ?? [], command: results.at(-1)?.command };
}

/** Whether a `Pool` of pg would hand out a connection at once. It takes a moment to serve those who have asked. */
export function hasIdleClient(pool: unknown): boolean {
  const { idleCount = 0, waitingCount = 0 } = (pool ?? {}) as { idleCount?: number; waitingCount?: number };
  return idleCount > waitingCount;
}
