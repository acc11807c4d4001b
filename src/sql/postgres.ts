import type {
  Alternatives,
  BeginRequest,
  Fault,
  GuardRequest,
  GuardResult,
  Isolation,
  TransactionControl,
} from '../contracts/control';
import type { GuardInspector, NamedGuard } from '../contracts/inspector';
import type { ResultTable, TableName } from '../contracts/result-table';
import { askingOutside, channelOutside } from './ask';
import { advisoryLockId } from './key-hash';
import { noteOf, splitNotes, withNotes } from './notes';
import { askInSavepoint, hasLostGuard, isBlocking } from './postgres-activity';
import { ABORTED, classify, guardFailure, provesRollback } from './postgres-errors';
import { postgresInspector, postNotes } from './postgres-inspector';
import { PostgresResults, type WithCommit } from './postgres-results';
import { NONE, SessionLocks } from './postgres-session-locks';
import { checkIdleLimit, keepsSnapshot, showIsolation, toIsolation, type PostgresHints } from './postgres-settings';
import * as statements from './postgres-sql';
import { GuardWaits } from './postgres-waits';
import type { SqlChannel, SqlResult } from './sql-channel';
import { StandardControl } from './standard-control';

/**
 * The guards of BEGIN are locks of the transaction. Later ones, which a savepoint could drop, and those that outlast
 * the transaction are locks of the session.
 */
export class PostgresControl extends StandardControl implements TransactionControl {
  private level: Isolation | undefined;
  private readOnly = false;
  private leaseMs = Infinity;
  private transactionLocks = NONE;
  /** The keys that were last asked for as a sharer. */
  private shared: Set<string> | undefined;
  private readonly sessionLocks = new SessionLocks(this.sql);
  private readonly waits = new GuardWaits(this.sql, this.sessionLocks);
  /** The savepoints set since the limit on silence was. Leaving any other takes the limit's protection with it. */
  private afterLimit: string[] = [];
  private withCommit: WithCommit | undefined;

  constructor(
    sql: SqlChannel,
    private readonly hints: PostgresHints,
    /** Whether the ORM has sent BEGIN itself. */
    private open = false,
  ) {
    super(sql);
  }

  async begin(request: BeginRequest): Promise<GuardResult> {
    if (this.sessionLocks.any) return this.beginWithKeptGuards(request);
    const { isolation } = request;
    const guard = request.guard && this.withLocks(request.guard);
    const checking = guard && checkIdleLimit(this.sql, this.hints, guard.leaseMs);
    if (checking) await checking;
    const start = statements.start(request, this.open);
    this.open = true;
    this.level = isolation;
    this.readOnly = request.readOnly;
    if (!guard) {
      if (start.length > 0) await this.sql.run(start);
      return 'held';
    }
    if (keepsSnapshot(isolation ?? this.hints.defaultIsolation)) return this.beginAfterWait(start, guard);
    if (request.guard?.alternatives) return this.beginWithAny(request, start, guard, request.guard.alternatives);
    const waits = guard.likelyBusy && guard.keys.length === 1 && guard.waitMs > 0;
    const take = waits ? statements.awaitGuard(guard) : statements.tryGuards(guard, 'transaction');
    let held: boolean;
    try {
      held = this.isHeld(await this.sql.run([...start, take, statements.PROTECT]));
    } catch (error) {
      return this.abandonBegin(error, guard, NONE);
    }
    return this.afterTry(request, guard, held);
  }

  async guard(wanted: GuardRequest, fresh: boolean): Promise<GuardResult> {
    const request = this.withLocks(wanted);
    const { keys, locks, leaseMs, waitMs } = request;
    await checkIdleLimit(this.sql, this.hints, leaseMs);
    const take = [...statements.lockSession(locks), ...statements.UNDO_WAIT];
    const limit = [statements.silenceLimit(leaseMs), statements.PROTECT];
    if (fresh && (await this.keepsSnapshot())) {
      // The wait takes a snapshot, so the transaction starts again.
      const moved = this.transactionLocks;
      const restart = [...take, ...statements.lockSession(moved), 'COMMIT AND CHAIN', ...limit];
      const result = await this.waits.inSavepoint(request, [...locks, ...moved], restart);
      if (result === 'held') this.transactionLocks = NONE;
      return result === 'held' ? this.tookLate([...locks, ...moved], leaseMs) : result;
    }
    const newLimit = leaseMs !== this.leaseMs;
    // Of several keys, a try could keep some.
    if (locks.length === 1) {
      const attempt = [statements.tryGuards(request, 'session'), ...(newLimit ? [statements.PROTECT] : [])];
      const tried = await this.sql.run(attempt).catch((error: unknown) => {
        if (this.sql.codeOf(error) !== ABORTED) this.sessionLocks.addStrays(locks);
        throw guardFailure(error, this.sql.codeOf(error), keys[0]);
      });
      if (this.isHeld(tried)) return this.tookLate(locks, leaseMs);
      if (waitMs === 0) return 'busy';
    }
    const result = await this.waits.inSavepoint(request, locks, newLimit ? [...take, ...limit] : take);
    return result === 'held' ? this.tookLate(locks, leaseMs) : result;
  }

  /** The guards are the session's, and only the limit on silence may have gone. */
  async restore({ leaseMs }: GuardRequest): Promise<GuardResult> {
    await this.sql.run([statements.silenceLimit(leaseMs)]);
    return 'held';
  }

  probe(request: GuardRequest): Promise<GuardResult> {
    return this.waits.inSavepoint(this.withLocks(request), NONE, statements.UNDO_WAIT);
  }

  async isolation(): Promise<Isolation> {
    return (this.level ??= await showIsolation(this.sql, 'transaction_isolation'));
  }

  keepsSnapshot(): Promise<boolean> {
    return this.level ? Promise.resolve(keepsSnapshot(this.level)) : this.isolation().then(keepsSnapshot);
  }

  async beforeIsolationIsSet(): Promise<void> {
    this.level = undefined;
  }

  override savepoint(name: string): Promise<void> {
    this.afterLimit.push(name);
    return super.savepoint(name);
  }

  savepointAhead(name: string): Promise<unknown> | undefined {
    const answer = this.sql.runAhead?.(`SAVEPOINT ${name}`);
    if (answer) this.afterLimit.push(name);
    return answer;
  }

  keepGuards(keys: readonly string[]): Promise<void> {
    return this.sessionLocks.keep(keys.map((key) => this.lockOf(key)));
  }

  commit(): Promise<boolean> {
    const { sessionLocks } = this;
    if (sessionLocks.any || sessionLocks.anyStrays) {
      return sessionLocks.commit(this.leaseMs).then((stored) => (stored && this.ended(), stored));
    }
    const { withCommit } = this;
    this.withCommit = undefined;
    if (withCommit) return withCommit().then((stored) => ((this.open = !stored), stored));
    this.open = false;
    return this.sql.run(['COMMIT']).then(({ command }) => command !== 'ROLLBACK');
  }

  async rollback(): Promise<void> {
    this.withCommit = undefined;
    if (!this.open) return;
    await this.sessionLocks.rollback(this.leaseMs);
    this.ended();
  }

  blocks(other: TransactionControl, minAgeMs: number, maxAgeMs: number): Promise<boolean> {
    return isBlocking(this.sql, StandardControl.sessionIdOf(other), minAgeMs, maxAgeMs);
  }

  sessionEnded(key: string, done: AbortSignal): Promise<boolean> {
    return hasLostGuard(this.sql, key, done);
  }

  async ping(notes: readonly string[] = []): Promise<void> {
    await this.sql.run([withNotes(splitNotes(notes)[0] ?? [], statements.PING)]);
  }

  notes(guards: readonly NamedGuard[]): string[] {
    return guards.map((guard) => noteOf(guard, advisoryLockId(guard.key), this.sql.sessionId));
  }

  postNotes(notes: readonly string[], done: AbortSignal): Promise<unknown> {
    return postNotes(this.sql, this.hints, notes, done);
  }

  inspector(from: 'session' | 'outside'): GuardInspector {
    if (from === 'outside') return postgresInspector(askingOutside(this.sql));
    return postgresInspector((sql) => (this.open ? askInSavepoint(this.sql, sql) : this.sql.run([sql])));
  }

  results(table: TableName, from?: 'outside'): ResultTable {
    return new PostgresResults(from ? channelOutside(this.sql) : this.sql, table, {
      schemas: (this.hints.schemas ??= new WeakMap()),
      hasSilenceLimit: () => this.transactionLocks.length > 0 || this.sessionLocks.any,
      replaceCommit: (commit) =>
        !this.sessionLocks.any && !this.sessionLocks.anyStrays && Boolean((this.withCommit = commit)),
    });
  }

  classify(error: unknown): Fault {
    return classify(error, this.sql.codeOf(error));
  }

  provesRollback(error: unknown): boolean {
    return provesRollback(this.sql.codeOf(error), this.sessionLocks.chains);
  }

  protected override afterLeaving(savepoint: string): readonly string[] {
    if (!this.sessionLocks.any || this.afterLimit.includes(savepoint)) return NONE;
    this.afterLimit = [];
    return [statements.silenceLimit(this.leaseMs), statements.PROTECT];
  }

  private withLocks(request: GuardRequest): statements.LockRequest {
    const { keys, shared, waitMs, leaseMs, likelyBusy } = request;
    if (this.shared) for (const key of keys) this.shared.delete(key);
    if (shared) for (const key of shared) (this.shared ??= new Set()).add(key);
    // A spread that adds a property takes V8 many times as long.
    return { keys, shared, waitMs, leaseMs, likelyBusy, locks: keys.map((key) => this.lockOf(key)) };
  }

  private lockOf(key: string): string {
    return statements.lockOf(key, this.shared?.has(key) ?? false);
  }

  private ended(): void {
    this.open = this.sessionLocks.any;
    this.transactionLocks = NONE;
  }

  private async beginWithAny(
    request: BeginRequest,
    start: readonly string[],
    guard: statements.LockRequest,
    alternatives: Alternatives,
  ): Promise<GuardResult> {
    const any = this.withLocks({ ...guard, keys: [...guard.keys, ...alternatives.keys] });
    let result: SqlResult;
    try {
      result = await this.sql.run([...start, statements.tryAnyGuard(any.locks, any.leaseMs), statements.PROTECT]);
    } catch (error) {
      return this.abandonBegin(error, guard, NONE);
    }
    const chosen = this.isHeld(result) ? any.keys[Number(result.rows[0]?.taken ?? NaN)] : undefined;
    alternatives.tried(chosen);
    if (chosen === undefined) return this.afterTry(request, guard, false);
    return this.afterTry(request, this.withLocks({ ...guard, keys: [chosen] }), true);
  }

  private afterTry(request: BeginRequest, guard: statements.LockRequest, held: boolean): GuardResult | Promise<GuardResult> {
    if (!request.isolation && this.level) this.hints.defaultIsolation = this.level;
    if (held && !keepsSnapshot(this.level)) return this.tookAtBegin(guard);
    if (held || guard.waitMs > 0) return this.beginAfterWait(['ROLLBACK', ...statements.start(request, false)], guard);
    return this.rollback().then(() => 'busy');
  }

  /** A chained transaction inherits the modes of the one before it. */
  private async beginWithKeptGuards({ isolation, readOnly, guard }: BeginRequest): Promise<GuardResult> {
    this.level = isolation ?? (await showIsolation(this.sql, 'default_transaction_isolation'));
    const access = readOnly === this.readOnly ? '' : readOnly ? ' READ ONLY' : ' READ WRITE';
    const modes = `SET TRANSACTION ISOLATION LEVEL ${this.level}${access}`;
    await this.sql.run(['ROLLBACK AND CHAIN', modes, statements.silenceLimit(this.leaseMs), statements.PROTECT]);
    this.readOnly = readOnly;
    return guard ? this.guard(guard, true) : 'held';
  }

  /** Leaves behind the time limit of the wait, and the snapshot that was taken before it. */
  private async beginAfterWait(start: readonly string[], request: statements.LockRequest): Promise<GuardResult> {
    const { locks, leaseMs } = request;
    const restart = [...statements.lockSession(locks), 'COMMIT AND CHAIN', ...statements.moveToTransaction(locks)];
    const limit = [statements.silenceLimit(leaseMs), statements.PROTECT];
    try {
      await this.sql.run([...start, ...statements.waitForGuards(request), ...restart, ...limit]);
      return this.tookAtBegin(request);
    } catch (error) {
      return this.abandonBegin(error, request, locks);
    }
  }

  private async abandonBegin(error: unknown, request: GuardRequest, strays: readonly string[]): Promise<GuardResult> {
    const result = this.waits.explain(error, request, strays);
    await this.rollback();
    return result;
  }

  private isHeld({ rows: [row] }: SqlResult): boolean {
    if (row) this.level = toIsolation(row.isolation);
    return row !== undefined;
  }

  private tookAtBegin({ locks, leaseMs }: statements.LockRequest): GuardResult {
    this.transactionLocks = locks;
    this.leaseMs = leaseMs;
    return 'held';
  }

  private tookLate(locks: readonly string[], leaseMs: number): GuardResult {
    this.sessionLocks.add(locks);
    if (leaseMs !== this.leaseMs) this.afterLimit = [];
    this.leaseMs = leaseMs;
    return 'held';
  }
}
