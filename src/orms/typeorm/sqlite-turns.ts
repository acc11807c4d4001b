import type { DataSource, QueryRunner } from 'typeorm';
import { MAX_WAIT_MS } from '../../sql/sqlite-sharing';
import { Mutex } from '../../support/mutex';
import { ignore } from '../../support/promises';
import type { Source } from './driver';
import { asRunner, type Runner } from './runner';
import { SharedRunner, type SqliteRunner } from './sqlite-shared-runner';
import { keptByHand, turnComesWithin } from './sqlite-wait';

/**
 * TypeORM runs all of SQLite on one connection and one shared runner, where a bystander's statement would land in
 * whichever transaction is open. Here each transaction gets a runner of its own, and takes turns with the shared one.
 */
export class SqliteTurns {
  private readonly mutex = new Mutex();
  private readonly shares = new WeakMap<Runner, SharedRunner>();
  private readonly createShared: () => QueryRunner;

  constructor(
    private readonly dataSource: DataSource,
    private readonly host: Source['host'],
  ) {
    const { driver } = dataSource;
    this.createShared = driver.createQueryRunner.bind(driver, 'master');
    driver.createQueryRunner = () => {
      const runner = this.createShared();
      this.share(asRunner(runner));
      return runner;
    };
    // Code that already has the shared runner must take turns too.
    if (dataSource.isInitialized) driver.createQueryRunner('master');
  }

  /** A runner that has the connection to itself until it is released. */
  async exclusiveRunner(): Promise<Runner> {
    const turn = this.mutex.lock();
    if (turn) await this.awaitTurn(turn);
    const shared: SqliteRunner = asRunner(this.createShared());
    const created = new (shared.constructor as new (driver: unknown) => QueryRunner)(this.dataSource.driver);
    this.dataSource.createEntityManager(created);
    const runner: SqliteRunner = Object.assign(asRunner(created), { stmtCache: shared.stmtCache });
    const release = runner.release.bind(runner);
    runner.release = () => {
      // The shared runner leaves its saving to a transaction that is in its way.
      runner.isDirty ||= shared.isDirty ?? false;
      // Lazy relations look at this, to leave a runner whose transaction has ended.
      runner.isReleased = true;
      return release().finally(() => this.mutex.unlock());
    };
    return runner;
  }

  sharedOf(runner: Runner): SharedRunner | undefined {
    return this.shares.get(runner);
  }

  /** Leaves a runner to the transaction started on it, and gives everybody else a new one. Returns what ends its turn. */
  takeOver(runner: SqliteRunner): () => Promise<void> {
    const driver = this.dataSource.driver as { queryRunner?: unknown };
    if (driver.queryRunner === runner) driver.queryRunner = undefined;
    const shared = this.share(runner);
    // A transaction begun before there was an adapter has no turn yet.
    shared.inTurn(() => Promise.resolve()).catch(ignore);
    return () =>
      shared.inTurn(async () => {
        runner.isDirty = true;
        await runner.flush?.();
      });
  }

  private share(runner: Runner): SharedRunner {
    const shared = this.shares.get(runner) ?? new SharedRunner(runner, this.mutex, this.host);
    this.shares.set(runner, shared);
    return shared;
  }

  /** Transactions of the library end by themselves. One on the shared runner may be waiting for this very call. */
  private async awaitTurn(turn: Promise<void>): Promise<void> {
    try {
      while (!(await turnComesWithin(MAX_WAIT_MS, turn, this.mutex, this.host()))) {
        if (this.share(asRunner(this.createShared())).hasTurn) throw keptByHand();
      }
    } catch (error) {
      void turn.then(() => this.mutex.unlock());
      throw error;
    }
  }
}
