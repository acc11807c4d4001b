import type {
  BeginRequest,
  Fault,
  GuardRequest,
  GuardResult,
  Isolation,
  TransactionControl,
} from '../contracts/control';
import { ABORTED, CANCELLED, classify, DEADLOCK, LOCK_TIMEOUT, NO_TRANSACTION } from './postgres-errors';
import * as statements from './postgres-sql';
import { PING, type SqlChannel, type SqlResult } from './sql-channel';
import { StandardControl } from './standard-control';

export { isPostgresConflict } from './postgres-errors';

const NONE: readonly string[] = [];

function keepsSnapshot(isolation: Isolation | undefined): boolean {
  return isolation === 'REPEATABLE READ' || isolation === 'SERIALIZABLE';
}

/** What the transactions of one pool have learned. It only ever saves a round trip. */
export interface PostgresHints {
  defaultIsolation?: Isolation;
}

/**
 * The guards of BEGIN are locks of the transaction. Later ones, which a savepoint could drop, and those that outlast
 * the transaction are locks of the session. While it has any of these a transaction stays open, since a pooler would
 * otherwise give the session to another client.
 */
export class PostgresControl extends StandardControl implements TransactionControl {
  private level: Isolation | undefined;
  private readOnly = false;
  private leaseMs = Infinity;
  private transactionLocks = NONE;
  private sessionLocks = NONE;
  /** Keys that a statement which failed half-way may have left locked for the session. */
  private strays = NONE;
  /** The savepoints set since the limit on silence was. Leaving any other takes the limit's protection with it. */
  private afterLimit: string[] = [];
  private keeping: { keys: readonly string[]; backend: unknown; aborted: boolean } | undefined;

  constructor(
    sql: SqlChannel,
    private readonly hints: PostgresHints,
    /** Whether the ORM has sent BEGIN itself. */
    private open = false,
  ) {
    super(sql);
  }

  async begin(request: BeginRequest): Promise<GuardResult> {
    if (this.sessionLocks.length > 0) return this.beginWithKeptGuards(request);
    const { guard, isolation } = request;
    const start = statements.start(request, this.open);
    this.open = true;
    this.level = isolation;
    this.readOnly = request.readOnly;
    if (!guard) {
      if (start.length > 0) await this.sql.run(start);
      return 'held';
    }
    if (keepsSnapshot(isolation ?? this.hints.defaultIsolation)) return this.beginAfterWait(start, guard);
    const waits = guard.likelyBusy && guard.keys.length === 1 && guard.waitMs > 0;
    const take = waits ? statements.awaitGuard(guard) : statements.tryGuards(guard, 'transaction');
    let held: boolean;
    try {
      held = this.isHeld(await this.sql.run([...start, take, statements.PROTECT]));
    } catch (error) {
      return this.abandonBegin(error, NONE);
    }
    if (!isolation && this.level) this.hints.defaultIsolation = this.level;
    if (held && !keepsSnapshot(this.level)) return this.tookAtBegin(guard);
    if (held || guard.waitMs > 0) return this.beginAfterWait(['ROLLBACK', ...statements.start(request, false)], guard);
    await this.rollback();
    return 'busy';
  }

  async guard(request: GuardRequest, fresh: boolean): Promise<GuardResult> {
    const { keys, leaseMs, waitMs } = request;
    const take = [...statements.lockSession(keys), ...statements.UNDO_WAIT];
    const limit = [statements.silenceLimit(leaseMs), statements.PROTECT];
    if (fresh && (await this.keepsSnapshot())) {
      // The wait takes a snapshot, so the transaction starts again.
      const moved = this.transactionLocks;
      const restart = [...take, ...statements.lockSession(moved), 'COMMIT AND CHAIN', ...limit];
      const result = await this.waitInSavepoint(request, [...keys, ...moved], restart);
      if (result === 'held') this.transactionLocks = NONE;
      return result === 'held' ? this.tookLate([...keys, ...moved], leaseMs) : result;
    }
    const newLimit = leaseMs !== this.leaseMs;
    // Of several keys, a try could keep some.
    if (keys.length === 1) {
      this.strays = [...this.strays, ...keys];
      const tried = await this.sql.run([
        statements.tryGuards(request, 'session'),
        ...(newLimit ? [statements.PROTECT] : []),
      ]);
      this.strays = this.strays.slice(0, -1);
      if (this.isHeld(tried)) return this.tookLate(keys, leaseMs);
      if (waitMs === 0) return 'busy';
    }
    const result = await this.waitInSavepoint(request, keys, newLimit ? [...take, ...limit] : take);
    return result === 'held' ? this.tookLate(keys, leaseMs) : result;
  }

  /** The guards are the session's, and only the limit on silence may have gone. */
  async restore({ leaseMs }: GuardRequest): Promise<GuardResult> {
    await this.sql.run([statements.silenceLimit(leaseMs)]);
    return 'held';
  }

  probe(request: GuardRequest): Promise<GuardResult> {
    return this.waitInSavepoint(request, NONE, statements.UNDO_WAIT);
  }

  async isolation(): Promise<Isolation> {
    return (this.level ??= await this.show('transaction_isolation'));
  }

  async keepsSnapshot(): Promise<boolean> {
    return keepsSnapshot(await this.isolation());
  }

  override savepoint(name: string): Promise<void> {
    this.afterLimit.push(name);
    return super.savepoint(name);
  }

  async keepGuards(keys: readonly string[]): Promise<void> {
    const earlier = this.keeping;
    const keeping = (this.keeping =
      keys.length > 0 ? { backend: undefined, aborted: false, ...earlier, keys } : undefined);
    const moved = keys.filter((key) => !this.sessionLocks.includes(key));
    if (!keeping || (earlier && moved.length === 0)) return;
    const move = [...statements.lockSession(moved), statements.BACKEND];
    const { rows } = await this.sql.run(move).catch((error: unknown) => {
      if (this.sql.codeOf(error) !== ABORTED) throw error;
      keeping.aborted = true;
      return moved.length > 0 ? this.sql.run([statements.RECOVER, ...move]) : { rows: [] };
    });
    keeping.backend = rows[0]?.pid;
    this.sessionLocks = [...this.sessionLocks, ...moved];
  }

  commit(): Promise<boolean> {
    if (this.sessionLocks.length > 0) return this.commitWithSessionLocks();
    this.open = false;
    return this.sql.run(['COMMIT']).then(({ command }) => command !== 'ROLLBACK');
  }

  async rollback(): Promise<void> {
    if (!this.open) return;
    const { keeping } = this;
    // In one message, since a pooler may give the next one to another session.
    const unlock = statements.unlockSession([...this.unkeptLocks(), ...this.strays]);
    if (keeping) await this.rollBackAndChain([...unlock, statements.silenceLimit(this.leaseMs)], keeping.backend);
    else await this.sql.run(['ROLLBACK', ...unlock]);
    this.ended();
  }

  async ping(): Promise<void> {
    await this.sql.run([PING]);
  }

  classify(error: unknown): Fault {
    return classify(error, this.sql.codeOf(error));
  }

  protected override afterLeaving(savepoint: string): readonly string[] {
    if (this.sessionLocks.length === 0 || this.afterLimit.includes(savepoint)) return NONE;
    this.afterLimit = [];
    return [statements.silenceLimit(this.leaseMs), statements.PROTECT];
  }

  private async commitWithSessionLocks(): Promise<boolean> {
    if (this.keeping?.aborted) return false;
    // A COMMIT that fails leaves no transaction open, so what can fail is made to fail before it.
    const chain = ['SET CONSTRAINTS ALL IMMEDIATE', 'COMMIT AND CHAIN', statements.silenceLimit(this.leaseMs)];
    const end = this.keeping ? chain : ['COMMIT'];
    try {
      const { command } = await this.sql.run([...statements.moveToTransaction(this.unkeptLocks()), ...end]);
      if (command === 'ROLLBACK') return false;
    } catch (error) {
      if (this.sql.codeOf(error) === ABORTED) return false;
      throw error;
    }
    this.ended();
    return true;
  }

  private async rollBackAndChain(then: readonly string[], backend: unknown): Promise<void> {
    try {
      await this.sql.run(['ROLLBACK AND CHAIN', ...then]);
    } catch (error) {
      if (this.sql.codeOf(error) !== NO_TRANSACTION) throw error;
      const { rows } = await this.sql.run(['START TRANSACTION', ...then, statements.BACKEND]);
      if (rows[0]?.pid === backend) return;
      throw new Error('After a refused COMMIT, a pooler gave away the session that had the guards.', { cause: error });
    }
  }

  private unkeptLocks(): readonly string[] {
    const kept = new Set(this.keeping?.keys);
    return this.sessionLocks.filter((key) => !kept.has(key));
  }

  private ended(): void {
    this.sessionLocks = this.keeping?.keys ?? NONE;
    this.open = this.keeping !== undefined;
    this.transactionLocks = this.strays = NONE;
    this.keeping = undefined;
  }

  /** A chained transaction inherits the modes of the one before it. */
  private async beginWithKeptGuards({ isolation, readOnly, guard }: BeginRequest): Promise<GuardResult> {
    this.level = isolation ?? (await this.show('default_transaction_isolation'));
    const access = readOnly === this.readOnly ? '' : readOnly ? ' READ ONLY' : ' READ WRITE';
    const modes = `SET TRANSACTION ISOLATION LEVEL ${this.level}${access}`;
    await this.sql.run(['ROLLBACK AND CHAIN', modes, statements.silenceLimit(this.leaseMs), statements.PROTECT]);
    this.readOnly = readOnly;
    return guard ? this.guard(guard, true) : 'held';
  }

  /** Leaves behind the time limit of the wait, and the snapshot that was taken before it. */
  private async beginAfterWait(start: readonly string[], request: GuardRequest): Promise<GuardResult> {
    const { keys, leaseMs } = request;
    const restart = [...statements.lockSession(keys), 'COMMIT AND CHAIN', ...statements.moveToTransaction(keys)];
    const limit = [statements.silenceLimit(leaseMs), statements.PROTECT];
    try {
      await this.sql.run([...start, ...statements.waitForGuards(request), ...restart, ...limit]);
      return this.tookAtBegin(request);
    } catch (error) {
      return this.abandonBegin(error, keys);
    }
  }

  private async abandonBegin(error: unknown, perhapsLocked: readonly string[]): Promise<GuardResult> {
    const result = this.explain(error, perhapsLocked);
    await this.rollback();
    return result;
  }

  /** A wait that times out aborts the transaction, unless it is inside a savepoint. */
  private async waitInSavepoint(
    request: GuardRequest,
    perhapsLocked: readonly string[],
    then: readonly string[],
  ): Promise<GuardResult> {
    try {
      await this.sql.run([statements.OPEN_WAIT, ...statements.waitForGuards(request), ...then]);
      return 'held';
    } catch (error) {
      const result = this.explain(error, perhapsLocked);
      await this.sql.run([...statements.UNDO_WAIT, ...statements.unlockSession(this.strays)]);
      this.strays = NONE;
      return result;
    }
  }

  private explain(error: unknown, perhapsLocked: readonly string[]): GuardResult {
    const code = this.sql.codeOf(error);
    if (code === LOCK_TIMEOUT) return 'busy';
    if (code === DEADLOCK) return 'deadlock';
    if (code !== ABORTED) this.strays = perhapsLocked;
    if (code === CANCELLED) return 'busy';
    throw error;
  }

  private isHeld({ rows: [row] }: SqlResult): boolean {
    if (row) this.level = toIsolation(row.isolation);
    return row !== undefined;
  }

  /** Unlike a SELECT, SHOW takes no snapshot. */
  private async show(setting: string): Promise<Isolation> {
    return toIsolation((await this.sql.run([`SHOW ${setting}`])).rows[0]?.[setting]);
  }

  private tookAtBegin({ keys, leaseMs }: GuardRequest): GuardResult {
    this.transactionLocks = keys;
    this.leaseMs = leaseMs;
    return 'held';
  }

  private tookLate(keys: readonly string[], leaseMs: number): GuardResult {
    this.sessionLocks = [...this.sessionLocks, ...keys];
    if (leaseMs !== this.leaseMs) this.afterLimit = [];
    this.leaseMs = leaseMs;
    return 'held';
  }
}

function toIsolation(setting: unknown): Isolation {
  return String(setting).toUpperCase() as Isolation;
}
