import type { TransactionLink } from '../../contracts/connection';
import type { TransactionControl } from '../../contracts/control';
import type { Dialect } from '../../sql/dialects';
import { hasIdleClient } from '../../sql/pg-client';
import type { SqlResult } from '../../sql/sql-channel';
import { ignore } from '../../support/promises';
import { DriverSession, isConflict, watchErrors, type BuiltInDriver } from '../base/session';
import { disconnected, type BareConnection, type Driver, type Follow, type PrismaConnection } from './connection';
import { isWriteConflict } from './error-codes';
import { endTransaction } from './interactive';
import type { AdapterFactory, Client, TransactionRef } from './internals';
import { Lender } from './lender';
import { Loan, type DriverConnection } from './loan';
import { logQuery } from './query-log';

/** What differs between the drivers whose connections the library can own. Its `codeOf` reads Prisma's errors too. */
export interface Wire<Raw> extends BuiltInDriver<Raw> {
  readonly dialect: Dialect;
  /** The most connections that the pool opens, where the adapter hides its settings. */
  poolSize?(): number | undefined;
  /** For a driver whose transactions are interrupted by ending the session. */
  endSession?(connection: Raw): Promise<void>;
  release(connection: Raw, dirty: boolean): void | Promise<void>;
}

/** `wireTo` gets the function that returns the adapter's pool, which exists once the client has connected. */
export function ownedDriver<Raw>(
  client: Client,
  factory: AdapterFactory,
  wireTo: (pool: () => unknown, factory: AdapterFactory) => Wire<Raw>,
): Driver {
  const lender = new Lender(client, factory);
  let pool: unknown;
  const wire = wireTo(() => pool, factory);
  let poolSize: number | undefined;
  const open = ([loan, ref]: [Loan, TransactionRef]): OwnedConnection<Raw> => {
    pool = loan.adapter?.client;
    poolSize ??= wire.poolSize?.();
    return new OwnedConnection(client, wire, loan, ref);
  };
  const connect = (): Promise<OwnedConnection<Raw>> => lender.open(() => new Loan()).then(open);
  return {
    hasGuard: true,
    isConflict: (error) => isWriteConflict(error) || isConflict(wire.dialect, wire, error),
    identity: () => wire.dialect.identity,
    poolSize: () => poolSize,
    hasIdleConnection: () => hasIdleClient(pool),
    connect,
    borrow: async (follow) => (await connect()).bare(follow),
  };
}

function isCommit(statements: readonly string[]): boolean {
  return statements.at(-1) === 'COMMIT' || statements.includes('SET CONSTRAINTS ALL IMMEDIATE');
}

/** The library's own SQL goes straight to the driver, so a transaction costs the round trips that it does without Prisma. */
class OwnedConnection<Raw> implements PrismaConnection {
  readonly control: TransactionControl;
  private readonly session: DriverSession<Raw>;
  private readonly stopWatching: (destroyed: boolean) => void;
  private link: TransactionLink | undefined;
  private isBroken = false;
  private givenBack = false;
  private keepsGuards = false;
  private loanEnded: Promise<void> | undefined;

  constructor(
    private readonly client: Client,
    private readonly wire: Wire<Raw>,
    private readonly loan: Loan,
    public ref: TransactionRef,
  ) {
    this.session = new DriverSession(wire.dialect, wire, loan.connection as Raw, (sql, send) => this.run(sql, send));
    this.control = this.session.control;
    const keepGuards = this.control.keepGuards?.bind(this.control);
    if (keepGuards) this.control.keepGuards = (keys) => ((this.keepsGuards = keys.length > 0), keepGuards(keys));
    this.stopWatching = watchErrors(loan.connection as DriverConnection, this.onBroken);
    loan.state = 'lent';
    loan.follow = (answer) =>
      answer.catch((error: unknown) => {
        const fault = this.control.classify(error);
        if (fault === 'disconnected' || fault === 'evicted') this.onBroken(error);
        throw error;
      });
    loan.onRecall = () => {
      this.onBroken(disconnected());
      // Prisma now waits for its pool to empty.
      void this.giveBack(true);
    };
  }

  bind(link: TransactionLink): void {
    this.link = link;
  }

  /** The loan goes on. A new object names it, since the old one leads to the transaction that has ended. */
  successor(): PrismaConnection {
    this.ref = { ...this.ref };
    return this;
  }

  interrupt(keepSession?: boolean): Promise<void> {
    this.loan.interrupted = true;
    return (keepSession ? undefined : this.wire.endSession?.(this.session.client)) ?? this.session.interrupt();
  }

  /** Prisma's BEGIN has gone nowhere, and the library sends none. */
  bare(follow: Follow): BareConnection {
    const watch = this.loan.follow;
    this.loan.follow = (answer) => follow(watch(answer));
    return {
      ref: this.ref,
      session: this.session,
      release: (dirty) => this.leave(dirty, dirty ? 'rollback' : 'commit'),
    };
  }

  release(dirty: boolean): void | Promise<void> {
    return this.leave(dirty, this.link?.state === 'committed' ? 'commit' : 'rollback');
  }

  private leave(dirty: boolean, how: 'commit' | 'rollback'): void | Promise<void> {
    const given = this.giveBack(dirty);
    void this.endLoan(how);
    return given;
  }

  /** No more than Prisma's bookkeeping, and the entry in its query log. */
  private endLoan(how: 'commit' | 'rollback'): Promise<void> {
    this.loan.state = 'returned';
    return (this.loanEnded ??= endTransaction(this.client, this.ref, how).catch(ignore));
  }

  private readonly onBroken = (cause: unknown): void => {
    this.isBroken = true;
    if (!this.givenBack) this.link?.broken(cause);
  };

  private giveBack(dirty: boolean): void | Promise<void> {
    if (this.givenBack) return;
    this.givenBack = true;
    this.loan.state = 'returned';
    const destroy = dirty || this.isBroken;
    this.stopWatching(destroy);
    return this.wire.release(this.session.client, destroy);
  }

  private async run(statements: readonly string[], send: () => Promise<SqlResult>): Promise<SqlResult> {
    // The library's own SQL has its turn only after the request that was interrupted.
    this.loan.interrupted = false;
    const { logQueries } = this.client._engineConfig;
    const startedAt = performance.now();
    try {
      const result = await send();
      if (logQueries) await this.log(statements.join('; '), startedAt, result);
      return result;
    } catch (error) {
      // A COMMIT that the server refuses gives the error that it does in Prisma's own transactions.
      if (isCommit(statements) && this.control.classify(error) === 'refused') this.loan.adapter?.onError(error);
      throw error;
    }
  }

  private async log(query: string, startedAt: number, { command }: SqlResult): Promise<void> {
    // Prisma logs the end itself, and must do so before the release of a named lock that follows.
    if (query === 'COMMIT' && !this.keepsGuards) return this.endLoan(command === 'ROLLBACK' ? 'rollback' : 'commit');
    if (query === 'ROLLBACK' && !this.keepsGuards && this.link?.state !== 'open') return this.endLoan('rollback');
    logQuery(this.client, query, startedAt);
  }
}
