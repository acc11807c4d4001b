import type { TransactionLink } from '../../contracts/connection';
import type { AutocommitStatement, DatabaseHost } from '../../contracts/host';
import { isUnanswered } from '../../sql/dialects';
import { askIfKeepsSnapshot } from '../../sql/postgres-settings';
import { fitsInTransaction, isWrite, isWriteOrDdl, locksRows } from '../../sql/statement-text';
import { Hosts } from '../base/hosts';
import { beginsInVain, boundaryErrorUnderLock, sendInTransaction } from '../base/statements';
import { refuseWrappedBatches } from './batches';
import { connectionOf, type Driver } from './connection';
import { endingBeforeDisconnect } from './disconnect';
import { driverFor } from './drivers';
import { reads, textOf, writes } from './effects';
import type { Client, Request, TransactionRef } from './internals';
import { keepOrigins } from './origins';
import { SqliteTurns } from './sqlite-turns';
import { stoppableWrite } from './stoppable-write';
import { routeTransactions } from './transaction-calls';

/** Tells an extension, such as one for read replicas, to leave the query alone. Its transaction is settled after that. */
const CURRENT: TransactionRef = { kind: 'itx', id: 'current' };
/** Prisma's own, begun while no configuration used the client. */
const FOREIGN = { startedAt: -Infinity, open: true };

type Send = (request: Request) => Promise<unknown>;

const routings = new WeakMap<Client, Routing>();

/** A cached read may be older than the lock, and a transaction's reads may never be committed. */
function uncached(request: Request): Request {
  return request.customDataProxyFetch ? { ...request, customDataProxyFetch: undefined } : request;
}

/** Makes one client, and everything obtained from it at any time, follow the current transaction. */
export class Routing {
  readonly driver: Driver;
  readonly turns: SqliteTurns | undefined;
  readonly hosts = new Hosts();
  /** Whether raw SQL has ever begun a transaction on some connection of the pool. */
  private mayBeLeftOpen = false;
  private readonly links = new WeakMap<TransactionRef, TransactionLink>();
  private readonly refusals = new WeakMap<TransactionRef, () => Error | undefined>();

  /** A client is patched once, however many adapters are made of it. */
  static of(client: Client): Routing {
    const routing = routings.get(client) ?? new Routing(client);
    routings.set(client, routing);
    return routing;
  }

  private constructor(private readonly client: Client) {
    this.driver = endingBeforeDisconnect(driverFor(client), client);
    this.turns = SqliteTurns.neededBy(client) ? new SqliteTurns() : undefined;
    const { _request: enter, _requestHandler: handler } = client;
    const send = handler.request.bind(handler);
    const needsPrimary = (): boolean => this.hosts.needsFreshReads();
    client._request = function (request) {
      return enter.call(this, !request.transaction && needsPrimary() ? { ...request, transaction: CURRENT } : request);
    };
    // Beneath the extensions, so that one may run queries of its own without waiting for its own turn.
    handler.request = (request) => this.route(request, send);
    routeTransactions(client, this);
    refuseWrappedBatches(client, needsPrimary);
    keepOrigins(client, this.hosts);
  }

  get host(): DatabaseHost | undefined {
    return this.hosts.inCharge;
  }

  current(): TransactionLink | undefined {
    return this.hosts.current();
  }

  /** A ref that names this transaction wherever it is used. Each savepoint has its own. */
  refFor(link: TransactionLink, kind?: 'array'): TransactionRef {
    const refusal = link.refusalForHandle?.();
    const shared = connectionOf(link).ref;
    const ref = kind || refusal ? { ...shared, kind: kind ?? shared.kind } : shared;
    this.links.set(ref, link);
    if (refusal) this.refusals.set(ref, refusal);
    return ref;
  }

  linkOf(ref: TransactionRef): TransactionLink | undefined {
    return this.links.get(ref);
  }

  refusalOf(ref: TransactionRef | undefined): Error | undefined {
    return ref && this.refusals.get(ref)?.();
  }

  private route(given: Request, send: Send): Promise<unknown> {
    const ref = given.transaction === CURRENT ? undefined : given.transaction;
    const refusal = this.refusalOf(ref);
    if (refusal) return Promise.reject(refusal);
    const link = ref ? this.linkOf(ref) : this.current();
    const request = link || this.host?.isUnderLock() ? uncached(given) : given;
    if (link) return this.sendIn(link, request, send);
    if (!ref) return this.sendOutside(request, send);
    if (ref.own || ref.kind === 'batch' || !this.host?.isUnderLock()) return send(request);
    return this.sendInForeign(this.host, ref, request, send);
  }

  private async sendInForeign(host: DatabaseHost, ref: TransactionRef, request: Request, send: Send): Promise<unknown> {
    if (writes(request)) host.foreignWrite(FOREIGN);
    // MySQL does not tell the level of an open transaction.
    const keepsSnapshot = async (): Promise<boolean> =>
      this.client._activeProvider !== 'postgresql' ||
      askIfKeepsSnapshot((sql) => this.client.$queryRawInternal({ ...ref, own: true }, '$queryRawUnsafe', [sql]));
    if (reads(request, this.client)) await host.foreignRead({ snapshotAt: -Infinity, keepsSnapshot });
    return host.autocommit(statementOf(request, this.client, send));
  }

  private sendIn(link: TransactionLink, request: Request, send: Send): Promise<unknown> {
    const connection = connectionOf(link);
    const text = textOf(request) ?? '';
    const sendNow = (): Promise<unknown> => send({ ...request, transaction: connection.ref });
    const refusal = boundaryErrorUnderLock(link, text, this.host);
    if (refusal) return Promise.reject(refusal);
    return sendInTransaction(
      link,
      text,
      () => connection.follow?.(sendNow) ?? sendNow(),
      () => this.sendLate(link, request, send),
      () => writes(request),
      () => reads(request, this.client),
    );
  }

  /** For a `tx` whose transaction has committed: in the calling code's transaction, or else in none. */
  private sendLate(ended: TransactionLink, request: Request, send: Send): Promise<unknown> {
    const current = this.current();
    return current && current !== ended ? this.sendIn(current, request, send) : this.sendOutside(request, send);
  }

  private sendOutside(given: Request, sendNow: Send): Promise<unknown> {
    const send: Send = (request) => this.inTurn(() => sendNow(request));
    const request = given.transaction ? { ...given, transaction: undefined } : given;
    const text = textOf(request);
    const refusal = text === undefined ? undefined : beginsInVain(text);
    if (refusal && this.host?.isUnderLock()) return Promise.reject(refusal);
    if (refusal) this.mayBeLeftOpen = true;
    if (!this.host?.checksStatements()) return send(request);
    const movable = text === undefined || fitsInTransaction(text);
    const sendIn = movable ? (link: TransactionLink) => this.sendIn(link, request, sendNow) : undefined;
    const statement = statementOf(request, this.client, sendNow);
    const sending = (movable ? undefined : this.stoppable(request, sendNow)) ?? {
      // Where the library owns no connection, a transaction costs many round trips, or has a time limit.
      unstoppable: this.driver.borrow !== undefined,
      send: (admit) => this.inTurn(() => statement.send(admit)),
    };
    return this.host.autocommit({ ...statement, ...sending, sendIn, distrustsPool: this.mayBeLeftOpen });
  }

  private stoppable(request: Request, send: Send): ReturnType<typeof stoppableWrite> | undefined {
    const { borrow } = this.driver;
    const text = textOf(request);
    if (!borrow || text === undefined) return undefined;
    const mayLoseKey = this.host?.isUnderLock() && isWrite(text);
    const mayWaitForCaller = this.host?.isInsideTransaction() && isWriteOrDdl(text) && !beginsInVain(text);
    if (!mayLoseKey && !mayWaitForCaller) return undefined;
    return stoppableWrite(
      text,
      (follow) => this.hosts.detach(() => borrow(follow)),
      (transaction) => send({ ...request, transaction }),
    );
  }

  private inTurn(send: () => Promise<unknown>): Promise<unknown> {
    return this.turns ? this.turns.run(this.hosts.last?.isInsideTransaction() ?? false, send) : send();
  }
}

function statementOf(request: Request, client: Client, send: Send): AutocommitStatement<unknown> {
  return {
    writes: () => writes(request),
    mayLandAfter: (error) => writes(request) && isUnanswered(error),
    reads: () => reads(request, client),
    locksRows: () => locksRows(textOf(request) ?? ''),
    send: (admit) => admit().then(() => send(request)),
  };
}
