import type { Connection, TransactionLink } from '../../contracts/connection';
import type { TransactionControl } from '../../contracts/control';
import type { SqlPool } from './driver';
import { watchErrors, type DriverSession } from './session';

/** A connection that the library has taken from a pool. Only the gate of its transaction leads to it. */
export class PooledConnection<Client> implements Connection {
  readonly control: TransactionControl;
  readonly client: Client;
  private readonly stopWatching: (destroyed: boolean) => void;
  private link: TransactionLink | undefined;

  constructor(
    private readonly pool: SqlPool<Client>,
    private readonly session: DriverSession<Client>,
  ) {
    this.control = session.control;
    this.client = session.client;
    this.stopWatching = watchErrors(pool.events(this.client), (cause) => this.link?.broken(cause));
  }

  bind(link: TransactionLink): void {
    this.link = link;
  }

  successor(): this {
    return this;
  }

  interrupt(): Promise<void> {
    return this.session.interrupt();
  }

  release(dirty: boolean): void | Promise<void> {
    this.stopWatching(dirty);
    return this.pool.release(this.client, dirty);
  }
}

export function clientOf<Client>(link: TransactionLink): Client {
  return (link.connection as PooledConnection<Client>).client;
}
