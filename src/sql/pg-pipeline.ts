import { isRecord } from '../support/check-options';
import { runningQuery, sendTogether, type PgSession, type PgWire } from './pg-client';
import type { SqlResult } from './sql-channel';

type Client = Omit<PgSession, 'query'> & {
  query: (...args: unknown[]) => unknown;
  /** Those that wait for the running one. Older clients have it under another name, and are left to queue. */
  readonly _queryQueue?: { submit(wire: PgWire): unknown }[];
};

/**
 * Sends the statement in one write with the client's next, if that comes before the event loop moves on. pg keeps the
 * two in order whatever happens here. Its own pipeline mode would refuse cursors, and never close a silent connection.
 */
export function sendAhead(session: PgSession, statement: string): Promise<SqlResult> | undefined {
  const client = session as unknown as Client;
  const wire = client.connection;
  if (!wire?.stream.cork || client.connectionParameters.query_timeout || runningQuery(session)) return undefined;
  wire.stream.cork();
  const answer = sendTogether(session, [statement]);
  const { query } = client;
  const wasOwn = Object.hasOwn(client, 'query');
  let corked = true;
  const flush = (): void => {
    if (!corked) return;
    corked = false;
    if (wasOwn) client.query = query;
    else Reflect.deleteProperty(client, 'query');
    wire.stream.uncork?.();
  };
  client.query = (...args) => {
    const isNext = corked && client._queryQueue?.length === 0 && mayBeWrittenEarly(args[0]);
    try {
      const result = query.apply(client, args);
      const queued = isNext ? client._queryQueue?.[0] : undefined;
      // When its turn comes, it has only its answer to read.
      const refusal = queued?.submit(wire);
      if (queued) queued.submit = () => refusal;
      return result;
    } finally {
      flush();
    }
  };
  process.nextTick(flush);
  return answer;
}

/** A cursor takes several round trips, and a query that times out leaves the queue as if it had not been sent. */
function mayBeWrittenEarly(query: unknown): boolean {
  return typeof query === 'string' || (isRecord(query) && !query.submit && !query.rows && !query.query_timeout);
}
