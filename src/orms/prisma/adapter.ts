import type { Connection } from '../../contracts/connection';
import type { Isolation } from '../../contracts/control';
import type { Database } from '../../contracts/database';
import type { DatabaseHost } from '../../contracts/host';
import { addressOf } from '../../sql/address';
import { quote } from '../../support/quote';
import { refuseRoutedPool } from '../base/hosts';
import type { Driver } from './connection';
import { toIsolation, type Client } from './internals';
import { noteCall } from './origins';
import { Routing } from './routing';

/** Of pg and of mariadb. */
const DEFAULT_POOL_SIZE = 10;

const GUARDED_ADAPTERS: Record<string, string> = {
  mysql: '@prisma/adapter-mariadb',
  sqlite: '@prisma/adapter-better-sqlite3',
};

export class PrismaAdapter<Given> implements Database {
  readonly singleConnection: boolean;
  readonly defaultIsolation: Isolation | undefined;
  private readonly routing: Routing;
  private readonly driver: Driver;

  constructor(
    readonly client: Given,
    readonly resource: Client,
    private readonly guard: boolean,
  ) {
    this.routing = Routing.of(resource);
    this.driver = this.routing.driver;
    this.singleConnection = resource._activeProvider === 'sqlite';
    this.defaultIsolation = toIsolation(resource._engineConfig.transactionOptions.isolationLevel);
  }

  get address(): string | undefined {
    if (this.driver.address) return this.driver.address();
    const { config } = this.resource._engineConfig.adapter ?? {};
    return config && addressOf(this.resource._activeProvider, { ...config, url: config.connectionString });
  }

  get poolSize(): number | undefined {
    const { config } = this.resource._engineConfig.adapter ?? {};
    return this.driver.poolSize?.() ?? (config && Number(config.max ?? config.connectionLimit ?? DEFAULT_POOL_SIZE));
  }

  get identity(): string | null | undefined {
    return this.driver.identity?.();
  }

  usesGuard(): boolean {
    if (this.driver.hasGuard || !this.guard) return this.guard;
    const provider = this.resource._activeProvider;
    const adapter = GUARDED_ADAPTERS[provider];
    const cure = adapter ? ` For a guard, use ${adapter}, and on Prisma 6 engineType = "client".` : '';
    throw new TypeError(
      `There is no database guard for this client of Prisma's ${quote(provider)} provider, so a lock would be only as ` +
        `strong as its lease. To accept that, write prismaDatabase(client, { guard: false }).${cure}`,
    );
  }

  admit(): void {
    refuseRoutedPool(this.resource._engineConfig.adapter?.externalPool ?? undefined, 'prismaDatabase');
    noteCall();
  }

  attach(host: DatabaseHost): () => void {
    return this.routing.hosts.attach(host);
  }

  canBeginAtOnce(): boolean {
    return this.driver.hasIdleConnection?.() ?? false;
  }

  connect(): Promise<Connection> {
    return this.routing.turns?.connect(this.driver) ?? this.driver.connect();
  }

  isConflict(error: unknown): boolean {
    return this.driver.isConflict(error);
  }
}
