import type { DataSource, EntityManager, QueryRunner, ReplicationMode } from 'typeorm';
import type { TransactionLink } from '../../contracts/connection';
import type { Isolation } from '../../contracts/control';
import type { DatabaseHost } from '../../contracts/host';
import { Hosts } from '../base/hosts';
import { builderWatcher, lockFollower } from './builders';
import { bypassCache } from './cache';
import type { Driver } from './driver';
import { createDriver } from './drivers';
import { isInTransaction } from './hand-started';
import { linkSeenOn } from './late-work';
import { hasOriginalPackage } from './original-package';
import { guardPersistence } from './persistence';
import { asQueryRunner, asRunner, BY_LIBRARY, linkOf, override, runnerOf } from './runner';
import { RunnerHooks } from './runner-hooks';
import { managerFor } from './savepoint-manager';
import { temporaryRunner } from './temporary-runner';
import { noteCallback, noteUsersOwn, runnerForUnrouted } from './unrouted';
import { watchRunner } from './watch-runner';

type Work = (manager: EntityManager) => Promise<unknown>;
type Transact = EntityManager['transaction'];

const routings = new WeakMap<DataSource, Routing>();

/** Makes one DataSource, and everything obtained from it at any time, follow the current transaction. */
export class Routing {
  readonly driver: Driver;
  readonly hosts = new Hosts();
  private paused = false;
  private isExempt: (() => boolean) | undefined;
  private hasSecondManager = false;
  /** For a transaction that only its callback's manager is in: the one that the rest of the callback is in. */
  private readonly besides = new WeakMap<TransactionLink, TransactionLink>();

  /** A DataSource is patched once, however many adapters are made of it. */
  static of(dataSource: DataSource): Routing {
    const routing = routings.get(dataSource) ?? new Routing(dataSource);
    routings.set(dataSource, routing);
    return routing;
  }

  private constructor(private readonly dataSource: DataSource) {
    const { query, createQueryBuilder, createEntityManager, createQueryRunner } = dataSource;
    const build = createQueryBuilder as (...args: unknown[]) => never;
    // What TypeORM does through this object it does on runners that are known to be temporary.
    const checked: DataSource = Object.create(dataSource, {
      createQueryRunner: {
        value: (mode?: ReplicationMode) => temporaryRunner(dataSource, mode),
      },
    });
    const sourceFor = (runner: unknown): DataSource =>
      !runner && this.hosts.last?.checksStatements() ? checked : dataSource;
    const createRunner = (mode?: ReplicationMode, by?: symbol): QueryRunner => {
      const current = by === BY_LIBRARY ? undefined : this.ownRunner();
      const joined = current && runnerForUnrouted(current, createRunner as () => unknown, this);
      if (joined) return joined;
      const runner = createQueryRunner.call(
        dataSource,
        mode === 'slave' && this.host()?.isUnderLock() ? 'master' : mode,
      );
      if (by !== BY_LIBRARY) watchRunner(asRunner(runner), this);
      return runner;
    };
    const watchBuilder = builderWatcher(dataSource, this);
    const followLocks = lockFollower(this, () => this.ownRunner());
    this.route(dataSource.manager);
    override(dataSource, {
      query: (sql, parameters, given) => {
        const runner = given ?? this.ownRunner();
        // TypeORM would only say that the runner is released.
        return runner && linkSeenOn(runner, this.host())
          ? runner.query(sql, parameters as never)
          : query.call(sourceFor(runner), sql, parameters, runner);
      },
      createQueryBuilder: (entityOrRunner?: unknown, alias?: string, given?: QueryRunner) => {
        const own = this.ownRunner();
        const named = (alias ? given : entityOrRunner) ?? own;
        const runner = own && named === own ? new Proxy(own, followLocks) : named;
        const builder = alias
          ? build.call(sourceFor(runner), entityOrRunner, alias, runner)
          : build.call(sourceFor(runner), runner);
        return runner ? builder : watchBuilder(builder);
      },
      transaction: this.transactions(dataSource, () => undefined),
      createEntityManager: (runner) => {
        const manager = createEntityManager.call(dataSource, runner);
        if (runner) manager.transaction = this.transactions(manager, () => runner);
        else this.route(manager);
        return manager;
      },
      createQueryRunner: createRunner,
    });
    this.routeLazyRelations();
    this.connectDetached();
    bypassCache(dataSource, (runner) => Boolean(this.hosts.last?.isUnderLock() || (runner && isInTransaction(runner))));
    this.driver = createDriver(dataSource, () => this.hosts.last);
  }

  readonly host = (): DatabaseHost | undefined => this.hosts.inCharge;

  /** While `test` holds, repositories still join, and the DataSource's own methods and its `manager` do not. */
  exemptWhile(test: (() => boolean) | undefined): void {
    this.isExempt = test;
    if (!test || this.hasSecondManager) return;
    this.hasSecondManager = true;
    // Repositories keep the first manager, and the second one hands out the first one's.
    const manager: EntityManager = Object.create(this.dataSource.manager, {
      queryRunner: { configurable: true, get: () => this.ownRunner() },
    });
    manager.transaction = this.transactions(manager, () => manager.queryRunner);
    Object.assign(this.dataSource, { manager });
  }

  private ownRunner(): QueryRunner | undefined {
    return this.isExempt?.() ? undefined : this.currentRunner();
  }

  private currentRunner(): QueryRunner | undefined {
    const link = this.paused ? undefined : this.hosts.current();
    return link && asQueryRunner(runnerOf(link));
  }

  private route(manager: EntityManager): void {
    const { getRepository, getTreeRepository, withRepository } = manager;
    Object.defineProperty(manager, 'queryRunner', { configurable: true, get: () => this.currentRunner() });
    // A repository keeps the runner that it is made with, and outlives it.
    override(manager, {
      getRepository: (target) => this.unrouted(() => getRepository.call(manager, target)) as never,
      getTreeRepository: (target) => this.unrouted(() => getTreeRepository.call(manager, target)) as never,
      withRepository: (repository) => this.unrouted(() => withRepository.call(manager, repository as never)) as never,
    });
    manager.transaction = this.transactions(manager, () => manager.queryRunner);
    guardPersistence(this.dataSource, manager, this);
  }

  /** An entity keeps the runner that loaded it. The relations of a query that is under way come with a builder. */
  private routeLazyRelations(): void {
    const { relationLoader } = this.dataSource;
    const { load } = relationLoader;
    relationLoader.load = (relation, entities, runner, builder, ...rest) => {
      const link = runner && !builder && linkOf(runner);
      const beside = link && link.state === 'open' && this.besides.get(link);
      const current = link && !(beside && beside === this.hosts.current()) ? this.ownRunner() : undefined;
      return load.call(relationLoader, relation, entities, current ?? runner, builder, ...rest);
    };
  }

  private connectDetached(): void {
    const { driver } = this.dataSource;
    for (const name of ['obtainMasterConnection', 'obtainSlaveConnection'] as const) {
      const obtain = driver[name];
      driver[name] = () => this.hosts.detach(() => obtain.call(driver));
    }
  }

  private unrouted<T>(work: () => T): T {
    this.paused = true;
    try {
      return work();
    } finally {
      this.paused = false;
    }
  }

  /** A manager nests in the transaction of its runner. A DataSource has none, and leaves the choice to the host. */
  private transactions(owner: DataSource | EntityManager, ownersRunner: () => QueryRunner | undefined): Transact {
    const original = owner.transaction as (...args: unknown[]) => Promise<unknown>;
    return ((first: Isolation | Work, second?: Work) => {
      const [isolation, work] = typeof first === 'function' ? [undefined, first] : [first, second];
      const host = hasOriginalPackage(this.dataSource) ? undefined : this.host();
      const runner = ownersRunner();
      const within = runner && linkSeenOn(runner, host);
      if (!host || !work) return original.call(owner, first, second);
      if (runner && !within) {
        noteUsersOwn(runner);
        const heard: Work = async (manager) => {
          noteCallback();
          const hooks = RunnerHooks.of(asRunner(runner));
          return hooks ? hooks.listen(() => work(manager)) : work(manager);
        };
        return original.apply(owner, work === first ? [heard] : [first, heard]);
      }
      return host.transact({ isolation, within }, (link) => {
        const current = host.current();
        if (current && current !== link) this.besides.set(link, current);
        return work(managerFor(link, () => host.current() === link));
      });
    }) as Transact;
  }
}
