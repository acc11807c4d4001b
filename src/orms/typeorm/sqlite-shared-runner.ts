import { connectionInUse, MAX_WAIT_MS } from '../../sql/sqlite-sharing';
import type { Mutex } from '../../support/mutex';
import type { Wait } from '../../support/promises';
import type { Source } from './driver';
import { override, type Runner } from './runner';
import { noteHandStart, turnComesWithin, type HandStart } from './sqlite-wait';

/** `isDirty` and `flush` are sql.js's, which saves by closing the database: never under an open transaction. */
export type SqliteRunner = Runner & { stmtCache?: unknown; isDirty?: boolean; flush?(): Promise<void> };

/** TypeORM's one runner for everybody. Its users share a turn, which a transaction started on it keeps to its end. */
export class SharedRunner {
  private users = 0;
  private turn: Promise<void> | undefined;
  private keptForTransaction = false;
  private check: (() => Wait) | undefined;
  private handStart: HandStart | undefined;

  constructor(
    readonly runner: SqliteRunner,
    private readonly mutex: Mutex,
    private readonly host: Source['host'],
  ) {
    const { query, startTransaction, commitTransaction, rollbackTransaction, flush } = runner;
    override(runner, {
      query: (...args) => {
        const { check } = this;
        const send = (): Promise<unknown> => query.apply(runner, args);
        this.check = undefined;
        return this.inTurn(() => check?.()?.then(send) ?? send());
      },
      startTransaction: (level) => {
        if (!runner.isTransactionActive) this.handStart = noteHandStart(mutex);
        return this.inTurn(() => startTransaction.call(runner, level));
      },
      commitTransaction: () => this.inTurn(() => commitTransaction.call(runner)),
      rollbackTransaction: () => this.inTurn(() => rollbackTransaction.call(runner)),
    });
    if (!flush) return;
    const { autoSave } = runner.connection.options as { autoSave?: boolean };
    runner.flush = async () => {
      // A transaction that is open saves everything when it ends.
      if (!autoSave || !runner.isDirty || runner.isTransactionActive || (!this.hasTurn && mutex.locked)) return;
      await this.inTurn(() => flush.call(runner));
    };
  }

  get hasTurn(): boolean {
    return this.users > 0 && this.turn === undefined;
  }

  /** Checks the statement that `send` sends at once, when that has its turn. A turn around it would change the order. */
  withCheck<T>(check: () => Wait, send: () => T): T {
    this.check = check;
    try {
      return send();
    } finally {
      this.check = undefined;
    }
  }

  async inTurn<T>(work: () => Promise<T>): Promise<T> {
    await this.join();
    try {
      return await work();
    } finally {
      const { isTransactionActive } = this.runner;
      this.users += Number(isTransactionActive) - Number(this.keptForTransaction);
      this.keptForTransaction = isTransactionActive;
      if (this.handStart) Object.assign(this.handStart, { open: isTransactionActive, activeAt: performance.now() });
      this.leave();
    }
  }

  private async join(): Promise<void> {
    if (this.users === 0) this.turn = this.mutex.lock()?.then(() => (this.turn = undefined));
    this.users += 1;
    const { turn } = this;
    if (!turn) return;
    const host = this.host();
    try {
      if (!host?.isInsideTransaction() && (await turnComesWithin(MAX_WAIT_MS, turn, this.mutex, host))) return;
      throw connectionInUse();
    } catch (error) {
      void turn.then(() => this.leave());
      throw error;
    }
  }

  private leave(): void {
    this.users -= 1;
    if (this.users === 0) this.mutex.unlock();
  }
}
