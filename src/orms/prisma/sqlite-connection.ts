import type { TransactionLink } from '../../contracts/connection';
import type { TransactionControl } from '../../contracts/control';
import { addressOf } from '../../sql/address';
import { SqliteControl } from '../../sql/sqlite';
import { ignore } from '../../support/promises';
import { disconnected, type Driver, type PrismaConnection } from './connection';
import { endTransaction } from './interactive';
import type { AdapterFactory, Client, DriverAdapter, TransactionRef } from './internals';
import { Lender, type Asker } from './lender';
import { isBusy, needTransaction, sqliteChannel, type Handle } from './sqlite-channel';

/** There is no pool to stand in for. It only learns which adapter has the connection. */
class Sighting implements Asker {
  adapter: DriverAdapter | undefined;

  borrower(adapter: DriverAdapter): DriverAdapter {
    return (this.adapter = adapter);
  }

  cancel(): void {}
}

/** SQLite through @prisma/adapter-better-sqlite3. */
export function sqliteDriver(client: Client, factory: AdapterFactory): Driver {
  const lender = new Lender(client, factory);
  let file: string | undefined;
  return {
    hasGuard: true,
    isConflict: isBusy,
    address: () => file && addressOf('sqlite', { database: file }),
    identity: () => (file === undefined ? null : ''),
    async connect() {
      const [sighting, ref] = await lender.open(() => new Sighting());
      const adapter = sighting.adapter as DriverAdapter;
      file = (adapter.client as Handle).name;
      return new SqliteConnection(client, adapter, ref);
    },
  };
}

/**
 * Prisma's BEGIN takes no write lock, and its COMMIT waits by blocking the event loop. So the library's transaction
 * takes the place of Prisma's on the connection, and leaves an empty one for Prisma to end.
 */
class SqliteConnection implements PrismaConnection {
  readonly control: TransactionControl;
  private readonly handle: Handle;
  private readonly dispose: DriverAdapter['dispose'];
  private link: TransactionLink | undefined;

  constructor(
    private readonly client: Client,
    private readonly adapter: DriverAdapter,
    readonly ref: TransactionRef,
  ) {
    this.handle = adapter.client as Handle;
    this.handle.exec('ROLLBACK');
    this.control = new SqliteControl(sqliteChannel(client, adapter));
    this.dispose = adapter.dispose;
    adapter.dispose = () => {
      this.link?.broken(disconnected());
      return this.dispose.call(adapter);
    };
  }

  bind(link: TransactionLink): void {
    this.link = link;
  }

  /** Prisma sends the parts of a large request all at once. After SQLite's own rollback they would commit by themselves. */
  async follow(send: () => Promise<unknown>): Promise<unknown> {
    needTransaction(this.handle, this.handle.inTransaction);
    const result = await send();
    needTransaction(this.handle, false);
    return result;
  }

  async release(dirty: boolean): Promise<void> {
    const { handle } = this;
    this.adapter.dispose = this.dispose;
    needTransaction(handle, false);
    if (!handle.open) return;
    try {
      // That also stops a COMMIT that is still trying.
      if (dirty) await this.control.rollback().catch(ignore);
      if (handle.inTransaction) handle.exec('ROLLBACK');
      if (dirty) await this.control.cleanUp?.();
    } finally {
      // If its own end fails, Prisma never begins another transaction.
      if (!handle.inTransaction) handle.exec('BEGIN');
      await endTransaction(this.client, this.ref, this.link?.state === 'committed' ? 'commit' : 'rollback').catch(
        ignore,
      );
    }
  }
}
