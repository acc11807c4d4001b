// What `pool.connect()` gives.
import { EventEmitter } from 'node:events';
import type { StatementSession } from '../../contracts/host';
import { PropagationError } from '../../errors';
import { abandonCursor, restsInTransaction, runningQuery } from '../../sql/pg-client';
import { deferred, ignore } from '../../support/promises';
import { OwnConnection } from '../base/own-connection';
import type { PoolRouting } from '../base/pool-routing';
import type { SqlRouter } from '../base/router';
import { emitUnderReadersLock } from '../base/row-events';
import { endOrAbandonment } from '../base/running-statement';
import { bindCallbacks, isSubmittable, textOf, withCallback, type Method, type PgClient } from './query-call';

export function queryThrough(router: SqlRouter<PgClient>, args: unknown[]): unknown {
  if (isSubmittable(args[0])) throw needsOwnClient('A cursor, a stream or COPY', 'Use DECLARE and FETCH, or batches');
  return withCallback(args, (plain) =>
    router.query(textOf(plain[0]), (client) => (client.query as Method)(...plain) as Promise<unknown>),
  );
}

/** Inside a transaction. The real client would let late statements into the connection's next transaction. */
export function joinedClient(router: SqlRouter<PgClient>, { prototype }: { prototype: object }): object {
  const { escapeIdentifier, escapeLiteral } = prototype as Record<string, unknown>;
  const query: Method = (...args) => queryThrough(router, args);
  const client = Object.assign(new EventEmitter(), { query, release: ignore, escapeIdentifier, escapeLiteral });
  return client.on('newListener', (event) => {
    if (event === 'notification') throw needsOwnClient('LISTEN', 'Listen before the transaction');
  });
}

/** Outside one. Until it is released, its statements are checked against the locks of the code that sends them. */
export function checkedClient(client: PgClient, { hosts, sessionOf }: PoolRouting<PgClient>): PgClient {
  const { query, release } = client as Record<'query' | 'release', Method>;
  const send = (...args: unknown[]): Promise<unknown> => query.apply(client, args) as Promise<unknown>;
  const close = (): void => (abandonCursor(client), void client.end());
  const session = (): StatementSession => sessionOf(client);
  const isBusy = (): boolean => Boolean(runningQuery(client));
  const own = new OwnConnection(hosts, send, { session, close, isBusy }, restsInTransaction(client));
  const givenBack = deferred();
  const idle = (): Promise<void> =>
    new Promise((resolve) => {
      const stop = (): void => (client.off('drain', stop).off('end', stop), resolve());
      client.on('drain', stop).on('end', stop);
    });
  const checked: Method = (...args) => {
    const [first] = args;
    if (!isSubmittable(first)) return withCallback(args, (plain) => own.query(textOf(first), () => send(...plain)));
    if (first instanceof EventEmitter) emitUnderReadersLock(first, () => hosts.last);
    const bound = bindCallbacks(args);
    // Nobody would close the cursor of a stream that was destroyed while it waited for its check.
    const submit = async (): Promise<void> => void (Reflect.get(first, 'destroyed') || send(...bound));
    own
      .query(textOf(first), submit, () => endOrAbandonment(idle(), givenBack.promise))
      .catch((error) => first.handleError(error, client.connection));
    return first;
  };
  let released = false;
  const giveBack: Method = (destroy) => {
    if (released) throw new Error('Release called on client which has already been released to the pool.');
    released = true;
    givenBack.resolve();
    own.release(Boolean(destroy), (unfit) => (Object.assign(client, { query }), release(destroy || unfit)));
  };
  return Object.assign(client, { query: checked, release: giveBack });
}

function needsOwnClient(what: string, cure: string): PropagationError {
  return new PropagationError(
    `${what} would keep the transaction's connection from its other statements. ${cure}, or take and use a client ` +
      'inside detach().',
  );
}
