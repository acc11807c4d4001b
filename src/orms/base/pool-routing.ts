import type { TransactionLink } from '../../contracts/connection';
import type { StatementSession } from '../../contracts/host';
import { fitsInTransaction } from '../../sql/statement-text';
import { ignore } from '../../support/promises';
import type { Hosts } from './hosts';
import { clientOf } from './pooled-connection';
import type { SqlRouter, SqlTransactionOptions } from './router';
import { RunningStatement } from './running-statement';
import { watchErrors, type BuiltInPool } from './session';
import { boundaryError, effectsOf, leftInTransaction, sendInTransaction } from './statements';

type Send<Client, T> = (client: Client) => PromiseLike<T>;

/** Follows the transaction of the calling code, or stays with the one that it is given. */
export class PoolRouting<Client> implements SqlRouter<Client> {
  private readonly refusal: (() => Error | undefined) | undefined;

  constructor(
    private readonly pool: BuiltInPool<Client>,
    readonly sessionOf: (client: Client) => StatementSession,
    readonly hosts: Hosts,
    readonly within?: TransactionLink,
  ) {
    this.refusal = within?.refusalForHandle?.();
  }

  get link(): TransactionLink | undefined {
    return this.within ?? this.hosts.current();
  }

  isInTransaction(): boolean {
    return this.link !== undefined;
  }

  /** Whether a statement of the calling code is any of the library's business. */
  isInvolved(): boolean {
    return this.link !== undefined || Boolean(this.hosts.last?.checksStatements());
  }

  needsFreshReads(): boolean {
    return this.within !== undefined || this.hosts.needsFreshReads();
  }

  /** The same, staying with that transaction. */
  boundTo(link: TransactionLink): PoolRouting<Client> {
    return link === this.within ? this : new PoolRouting(this.pool, this.sessionOf, this.hosts, link);
  }

  query<T>(sql: string, send: Send<Client, T>): Promise<T> {
    const { link } = this;
    const refusal = this.refusal?.() ?? boundaryError(sql);
    if (refusal && this.isInvolved()) return Promise.reject(refusal);
    return link ? this.sendIn(link, sql, send) : this.sendOutside(sql, send);
  }

  transaction<T>(work: (router: PoolRouting<Client>) => PromiseLike<T>, options?: SqlTransactionOptions): Promise<T> {
    const host = this.hosts.inCharge ?? this.hosts.last;
    if (!host) return Promise.reject(new Error('Pass this database to configure() before its first transaction.'));
    const { pool, sessionOf, hosts, within } = this;
    const refusal = this.refusal?.();
    if (refusal) return Promise.reject(refusal);
    return host.transact({ ...options, within }, (link) => work(new PoolRouting(pool, sessionOf, hosts, link)));
  }

  private sendIn<T>(link: TransactionLink, sql: string, send: Send<Client, T>): Promise<T> {
    const afterCommit = (): Promise<T> => {
      const current = this.hosts.current();
      return current && current !== link ? this.sendIn(current, sql, send) : this.sendOutside(sql, send);
    };
    return sendInTransaction(link, sql, () => send(clientOf(link)), afterCommit);
  }

  private sendOutside<T>(sql: string, send: Send<Client, T>): Promise<T> {
    const host = this.hosts.last;
    if (!host?.checksStatements()) return this.sendThroughPool(send);
    let used: Client;
    let unfit = false;
    const markUnfit = (): void => void (unfit = true);
    const running = new RunningStatement(
      sql,
      { session: () => this.sessionOf(used), markUnfit, close: markUnfit },
      true,
    );
    const sendAdmitted = async (client: Client, admit: () => Promise<void>): Promise<T> => {
      if (host.isUnderLock() && (await this.pool.isLeftOpen?.(client))) throw leftInTransaction();
      await admit();
      return running.follow(Promise.resolve(send((used = client))));
    };
    return host.autocommit({
      ...effectsOf(sql),
      session: running.session,
      cancellation: running.cancellation,
      mayLandAfter: () => running.unanswered,
      send: (admit) =>
        this.sendThroughPool(
          (client) => sendAdmitted(client, admit),
          () => unfit,
        ),
      sendIn: fitsInTransaction(sql) ? (link) => this.sendIn(link, sql, send) : undefined,
    });
  }

  private async sendThroughPool<T>(send: Send<Client, T>, isUnfit?: () => boolean): Promise<T> {
    const { pool } = this;
    const client = await this.hosts.detach(() => pool.connect());
    const stopWatching = watchErrors(pool.events(client), ignore);
    let unfit = true;
    try {
      const result = await send(client);
      unfit = isUnfit?.() ?? false;
      return result;
    } finally {
      // After a failure the statement may still be running, or have left a transaction open.
      stopWatching(unfit);
      void Promise.resolve(pool.release(client, unfit)).catch(ignore);
    }
  }
}
