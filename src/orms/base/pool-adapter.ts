import type { Connection } from '../../contracts/connection';
import type { Database } from '../../contracts/database';
import type { DatabaseHost } from '../../contracts/host';
import { addressOf } from '../../sql/address';
import { mysqlDialect, postgresDialect, type Dialect } from '../../sql/dialects';
import { hostsOfPool } from './hosts';
import { PoolRouting } from './pool-routing';
import { PooledConnection } from './pooled-connection';
import { DriverSession, isConflict, type BuiltInPool } from './session';

const DIALECTS = { postgres: postgresDialect, mysql: mysqlDialect };

/** The `Database` of a pool whose connections the library can take for itself. */
export class PoolAdapter<Client> implements Database {
  readonly resource: object;
  readonly address: string | undefined;
  readonly router: PoolRouting<Client>;
  private readonly dialect: Dialect;

  constructor(
    private readonly pool: BuiltInPool<Client>,
    private readonly guard: boolean,
  ) {
    this.resource = pool.resource;
    this.address = addressOf(pool.dialect, pool.server);
    this.dialect = DIALECTS[pool.dialect]();
    const sessionOf = (client: Client): DriverSession<Client> => new DriverSession(this.dialect, pool, client);
    this.router = new PoolRouting(pool, sessionOf, hostsOfPool(pool.resource));
  }

  get identity(): string | null | undefined {
    return this.dialect.identity;
  }

  get poolSize(): number | undefined {
    return this.pool.size;
  }

  usesGuard(): boolean {
    return this.guard;
  }

  attach(host: DatabaseHost): () => void {
    return this.router.hosts.attach(host);
  }

  canBeginAtOnce(): boolean {
    return this.pool.hasIdleConnection?.() ?? false;
  }

  connect(): Promise<Connection> {
    const { pool, dialect } = this;
    return this.router.hosts
      .detach(() => pool.connect())
      .then((client) => new PooledConnection(pool, new DriverSession(dialect, pool, client)));
  }

  isConflict(error: unknown): boolean {
    return isConflict(this.dialect, this.pool, error);
  }
}
