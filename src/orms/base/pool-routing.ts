import type { TransactionLink } from '../../contracts/database';
import { fitsInTransaction } from '../../sql/statement-text';
import { ignore } from '../../support/promises';
import type { SqlPool } from './driver';
import type { Hosts } from './hosts';
import { clientOf } from './pooled-connection';
import type { SqlRouter, SqlTransactionOptions } from './router';
import { watchErrors } from './session';
import { boundaryError, effectsOf, sendInTransaction } from './statements';

type Send<Client, T> = (client: Client) => PromiseLike<T>;

/** Follows the transaction of the calling code, or stays with the one that it is given. */
export class PoolRouting<Client> implements SqlRouter<Client> {
  constructor(
    private readonly pool: SqlPool<Client>,
    readonly hosts: Hosts,
    readonly within?: TransactionLink,
  ) {}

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
    return new PoolRouting(this.pool, this.hosts, link);
  }

  query<T>(sql: string, send: Send<Client, T>): Promise<T> {
    const { link } = this;
    const refusal = boundaryError(sql);
    if (refusal && this.isInvolved()) return Promise.reject(refusal);
    return link ? this.sendIn(link, sql, send) : this.sendOutside(sql, send);
  }

  transaction<T>(work: (router: PoolRouting<Client>) => PromiseLike<T>, options?: SqlTransactionOptions): Promise<T> {
    const host = this.hosts.open ?? this.hosts.last;
    if (!host) return Promise.reject(new Error('Pass this database to configure() before its first transaction.'));
    return host.transact({ ...options, within: this.within }, (link) => work(this.boundTo(link)));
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
    return host.autocommit({
      ...effectsOf(sql),
      send: (admit) => this.sendThroughPool((client) => admit().then(() => send(client))),
      sendIn: fitsInTransaction(sql) ? (link) => this.sendIn(link, sql, send) : undefined,
    });
  }

  private async sendThroughPool<T>(send: Send<Client, T>): Promise<T> {
    const { pool } = this;
    const client = await this.hosts.detach(() => pool.connect());
    const stopWatching = watchErrors(pool.events(client), ignore);
    let failed = true;
    try {
      const result = await send(client);
      failed = false;
      return result;
    } finally {
      // After a failure the statement may still be running, or have left a transaction open.
      stopWatching(failed);
      void Promise.resolve(pool.release(client, failed)).catch(ignore);
    }
  }
}
