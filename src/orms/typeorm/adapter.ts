import type { DataSource, EntityManager, QueryRunner } from 'typeorm';
import type { Connection, TransactionLink } from '../../contracts/connection';
import type { Isolation } from '../../contracts/control';
import type { Database } from '../../contracts/database';
import type { DatabaseHost } from '../../contracts/host';
import { PropagationError } from '../../errors';
import { addressOf, type ConnectionSettings } from '../../sql/address';
import { hasIdleClient } from '../../sql/pg-client';
import { quote } from '../../support/quote';
import { refuseRoutedPool } from '../base/hosts';
import { adoptRunner } from './adopt-runner';
import { linkSeenOn } from './late-work';
import type { Driver } from './driver';
import { refuseOriginalPackage } from './original-package';
import { Routing } from './routing';
import { asRunner, defaultIsolation } from './runner';
import { RunnerConnection } from './runner-connection';
import { hasSubscriber } from './subscribers';

/** Those of pg and of mysql2. */
interface Pools {
  readonly master?: { readonly options?: { readonly max?: number } };
  readonly pool?: { readonly config?: { readonly connectionLimit?: number } };
}

export class TypeormAdapter implements Database {
  readonly singleConnection: boolean;
  private readonly routing: Routing;
  private readonly driver: Driver;

  constructor(
    readonly resource: DataSource,
    private readonly guard: boolean,
  ) {
    this.routing = Routing.of(resource);
    this.driver = this.routing.driver;
    this.singleConnection = this.driver.singleConnection ?? false;
  }

  get address(): string | undefined {
    const { options } = this.resource;
    const primary = ('replication' in options ? options.replication?.master : undefined) ?? options;
    return addressOf(options.type, primary as ConnectionSettings);
  }

  get identity(): string | null | undefined {
    return this.driver.identity?.();
  }

  get poolSize(): number | undefined {
    const { master, pool } = this.resource.driver as Pools;
    return master?.options?.max ?? pool?.config?.connectionLimit ?? this.resource.options.poolSize;
  }

  get defaultIsolation(): Isolation | undefined {
    return defaultIsolation(this.resource);
  }

  usesGuard(): boolean {
    if (this.driver.hasGuard || !this.guard) return this.guard;
    throw new TypeError(
      `There is no database guard for TypeORM's ${quote(this.resource.options.type)} driver, so a lock would be only ` +
        'as strong as its lease. To accept that, write typeormDatabase(dataSource, { guard: false }).',
    );
  }

  admit(): void {
    refuseOriginalPackage(this.resource);
    refuseRoutedPool((this.resource.driver as Pools).master, 'typeormDatabase');
  }

  attach(host: DatabaseHost): () => void {
    return this.routing.hosts.attach(host);
  }

  canBeginAtOnce(): boolean {
    const { driver, options } = this.resource;
    if (options.type !== 'postgres' || !hasIdleClient((driver as Pools).master)) return false;
    return !hasSubscriber(this.resource, 'beforeTransactionStart');
  }

  connect(): Promise<Connection> {
    // Migrations and subscribers run inside initialize(), which has set the flag by then.
    if (!this.resource.isInitialized) {
      return Promise.reject(
        new Error('The DataSource is not initialized. Await dataSource.initialize() before the first call.'),
      );
    }
    return this.driver.connect().then((runner) => {
      // On PostgreSQL, destroy() gives the connections of the listed runners to the pool's waiters. It waits for the rest.
      if (runner.isReleased) throw new Error('The DataSource was destroyed while this call waited for a connection.');
      const listed = (this.resource.driver as { connectedQueryRunners?: unknown[] }).connectedQueryRunners;
      if (listed?.includes(runner)) listed.splice(listed.indexOf(runner), 1);
      return RunnerConnection.open(this.resource, this.routing, runner);
    });
  }

  resolve(handle: object): TransactionLink {
    const runner = 'startTransaction' in handle ? (handle as QueryRunner) : (handle as EntityManager).queryRunner;
    const host = this.routing.host();
    if (runner?.connection === this.resource && host) {
      const known = linkSeenOn(runner, host);
      if (known) return known;
      const open = runner.isTransactionActive && asRunner(runner).transactionDepth > 0 && !runner.isReleased;
      if (open) return adoptRunner(this.resource, this.routing, asRunner(runner), host);
    }
    throw new PropagationError(
      'The transaction option must be a QueryRunner or EntityManager of the configured DataSource with an open ' +
        'transaction. Await startTransaction() first, or leave the option out.',
    );
  }

  isConflict(error: unknown): boolean {
    return this.driver.isConflict(error);
  }
}
