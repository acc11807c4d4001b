import type { EventEmitter } from 'node:events';
import { ignore } from '../../support/promises';
import type { Follow } from './connection';
import type { DriverAdapter } from './internals';

type Query = { text?: string; sql?: string; [option: string]: unknown };

/** A connection of pg or mariadb. */
export interface DriverConnection extends EventEmitter {
  query(query: Query | string, values?: unknown): Promise<unknown>;
  execute(query: Query | string, values?: unknown): Promise<unknown>;
  /** Only pg takes the argument. */
  release(destroy?: boolean): void | Promise<void>;
}

const BOUNDARY = /^(BEGIN|COMMIT|ROLLBACK)$/;

/**
 * A pooled connection that the library owns, and lends to Prisma for one interactive transaction. Prisma sends the
 * user's queries on it, but its BEGIN, COMMIT and ROLLBACK go nowhere, and it cannot give the connection back.
 */
export class Loan {
  adapter: DriverAdapter | undefined;
  connection: DriverConnection | undefined;
  state: 'starting' | 'lent' | 'returned' = 'starting';
  follow: Follow = (answer) => answer;
  /** Prisma has ended the transaction by itself, as `$disconnect()` does. */
  onRecall: () => void = ignore;
  /** A request is many statements, and a cancellation can arrive between two of them. So the rest are refused. */
  interrupted = false;
  private unanswered: Promise<unknown> | undefined;

  /** The adapter, with a pool that hands out this loan. */
  borrower(adapter: DriverAdapter): DriverAdapter {
    const pool = adapter.client as Record<'connect' | 'getConnection', () => Promise<DriverConnection>>;
    const client = {
      connect: () => pool.connect().then((connection) => this.lend(connection)),
      getConnection: () => pool.getConnection().then((connection) => this.lend(connection)),
    };
    this.adapter = adapter;
    return Object.create(adapter, { client: { value: client } }) as DriverAdapter;
  }

  /** Prisma has given up the start, before or after the pool answered. */
  cancel(): void {
    this.state = 'returned';
    void Promise.resolve(this.connection?.release()).catch(ignore);
  }

  private lend(connection: DriverConnection): object {
    this.connection = connection;
    if (this.state === 'returned') this.cancel();
    const recall = (): void => void (this.state === 'lent' && this.onRecall());
    return {
      query: (query: Query, values?: unknown) => this.send(query, () => connection.query(query, values)),
      execute: (query: Query, values?: unknown) => this.send(query, () => connection.execute(query, values)),
      on: connection.on.bind(connection),
      off: connection.off.bind(connection),
      removeListener: connection.removeListener.bind(connection),
      release: recall,
      end: recall,
    };
  }

  /**
   * Prisma sends the parts of a large request all at once. Here each fails with the one before it, since after InnoDB's
   * own rollback they would commit by themselves.
   */
  private send(query: Query, send: () => Promise<unknown>): Promise<unknown> {
    const before = this.state === 'lent' ? this.unanswered : undefined;
    const answer = before?.then(() => this.sendNow(query, send)) ?? this.sendNow(query, send);
    const forget = (): void => void (this.unanswered === answer && (this.unanswered = undefined));
    answer.then(forget, forget);
    return (this.unanswered = answer);
  }

  private async sendNow(query: Query, send: () => Promise<unknown>): Promise<unknown> {
    if (this.state !== 'lent') {
      if (BOUNDARY.test(query.text ?? query.sql ?? '')) return {};
      throw new Error('The transaction has ended, and its connection has gone back to the pool.');
    }
    if (this.interrupted) throw new Error('This request was cancelled, since its transaction is rolling back.');
    return await this.follow(send());
  }
}
