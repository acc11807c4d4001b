import { isRecord } from '../support/check-options';
import { runningQuery, sendTogether, type PgSession } from './pg-client';
import type { SqlResult } from './sql-channel';

/** A client of pg 8.23 or later writes a query at once while `pipeline` is set. An older one queues it, as ever. */
type Client = Omit<PgSession, 'query'> & {
  pipeline?: boolean;
  query: (...args: unknown[]) => unknown;
  once(event: 'drain', listener: () => void): unknown;
};

/**
 * Sends the statement in one write with the client's next, if that comes before the event loop moves on. pg keeps the
 * two in order whatever happens here.
 */
export function sendAhead(session: PgSession, statement: string): Promise<SqlResult> | undefined {
  const client = session as unknown as Client;
  const socket = client.connection?.stream;
  // In a pipeline, pg ends the connection of a query that times out.
  if (!socket?.cork || client.connectionParameters.query_timeout || runningQuery(session)) return undefined;
  socket.cork();
  const answer = sendTogether(session, [statement]);
  const { query } = client;
  const wasOwn = Object.hasOwn(client, 'query');
  let corked = true;
  const flush = (): void => {
    if (!corked) return;
    corked = false;
    if (wasOwn) client.query = query;
    else Reflect.deleteProperty(client, 'query');
    socket.uncork?.();
  };
  client.query = (...args) => {
    if (corked && !client.pipeline && fitsInPipeline(args[0])) {
      client.pipeline = true;
      client.once('drain', () => (client.pipeline = false));
    }
    try {
      return query.apply(client, args);
    } finally {
      flush();
    }
  };
  process.nextTick(flush);
  return answer;
}

/** pg refuses cursors there, and queries that fetch some rows at a time. */
function fitsInPipeline(query: unknown): boolean {
  return typeof query === 'string' || (isRecord(query) && !query.submit && !query.rows && !query.query_timeout);
}
