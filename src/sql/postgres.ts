import {
  keepsSnapshot,
  type BeginRequest,
  type Fault,
  type GuardRequest,
  type GuardResult,
  type Isolation,
  type TransactionControl,
} from '../contracts/control';
import type { GuardInspector, NamedGuard } from '../contracts/inspector';
import type { ResultTable, TableName } from '../contracts/result-table';
import { askingOutside, channelOutside } from './ask';
import { advisoryLockId } from './key-hash';
import { noteOf, splitNotes, withNotes } from './notes';
import { askInSavepoint, findRunning, hasLostGuard, isBlocking } from './postgres-activity';
import { GuardedBegin, readTry, type TransactionState } from './postgres-begin';
import { ABORTED, classify, guardFailure, provesRollback } from './postgres-errors';
import { postgresInspector, postNotes } from './postgres-inspector';
import { PostgresResults, type WithCommit } from './postgres-results';
import { NONE, SessionLocks } from './postgres-session-locks';
import { checkIdleLimit, showIsolation, type PostgresHints } from './postgres-settings';
import * as statements from './postgres-sql';
import { GuardWaits } from './postgres-waits';
import type { SqlChannel } from './sql-channel';
import { StandardControl } from './standard-control';

/**
 * The guards of BEGIN are locks of the transaction. Later ones, which a savepoint could drop, and those that outlast
 * the transaction are locks of the session.
 */
export class PostgresControl extends StandardControl implements TransactionControl {
  private readonly transaction: TransactionState;
  private readonly guardedBegin: GuardedBegin;
  private readonly sessionLocks = new SessionLocks(this.sql);
  private readonly waits = new GuardWaits(this.sql, this.sessionLocks);
  /** The savepoints set since the limit on silence was. Leaving any other takes the limit's protection with it. */
  private afterLimit: string[] = [];
  /** The session's true number, if the driver may not know it. */
  private backend: number | undefined;
  private withCommit: WithCommit | undefined;

  constructor(
    sql: SqlChannel,
    private readonly hints: PostgresHints,
    /** Whether the ORM has sent BEGIN itself. */
    open = false,
  ) {
    super(sql);
    this.transaction = { open, level: undefined, readOnly: false, leaseMs: Infinity, locks: NONE };
    this.guardedBegin = new GuardedBegin(sql, hints, this.waits, this.transaction, this);
  }

  /** The server counts an open cursor as a running statement. */
  get cannotPing(): boolean {
    return this.sql.busyWith === 'cursor';
  }

  get lostGuards(): boolean {
    return this.sessionLocks.lost;
  }

  get keepsGuardsInTransaction(): boolean {
    return this.sessionLocks.any;
  }

  begin(request: BeginRequest): Promise<GuardResult> {
    if (this.sessionLocks.any) return this.beginWithKeptGuards(request);
    return this.guardedBegin.send(request, request.guard && withLocks(request.guard));
  }

  async guard(wanted: GuardRequest, fresh: boolean): Promise<GuardResult> {
    const request = withLocks(wanted);
    const { keys, locks, leaseMs, waitMs } = request;
    await checkIdleLimit(this.sql, this.hints, leaseMs);
    const take = [...statements.lockSession(locks), ...statements.UNDO_WAIT];
    const limit = [statements.silenceLimit(leaseMs), statements.PROTECT];
    if (fresh && (await this.keepsSnapshot())) {
      // The wait takes a snapshot, so the transaction starts again.
      const moved = this.transaction.locks;
      const restart = [...take, ...statements.lockSession(moved), 'COMMIT AND CHAIN', ...limit];
      const result = await this.waits.inSavepoint(request, [...locks, ...moved], restart);
      if (result === 'held') this.transaction.locks = NONE;
      return result === 'held' ? this.tookLate([...locks, ...moved], leaseMs) : result;
    }
    const newLimit = leaseMs !== this.transaction.leaseMs;
    // Of several keys, a try could keep some.
    if (locks.length === 1) {
      const attempt = [statements.tryGuards(request, 'session'), ...(newLimit ? [statements.PROTECT] : [])];
      const tried = await this.sql.run(attempt).catch((error: unknown) => {
        if (this.sql.codeOf(error) !== ABORTED) this.sessionLocks.addStrays(locks);
        throw guardFailure(error, this.sql.codeOf(error), keys[0]);
      });
      if (readTry(tried, this.transaction)) return this.tookLate(locks, leaseMs);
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
    return this.waits.inSavepoint(withLocks(request), NONE, statements.UNDO_WAIT);
  }

  async isolation(): Promise<Isolation> {
    return (this.transaction.level ??= await showIsolation(this.sql, 'transaction_isolation'));
  }

  keepsSnapshot(): Promise<boolean> {
    return this.transaction.level
      ? Promise.resolve(keepsSnapshot(this.transaction.level))
      : this.isolation().then(keepsSnapshot);
  }

  async beforeIsolationIsSet(): Promise<void> {
    this.transaction.level = undefined;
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

  /** Each in the strongest mode that the session has it in. */
  keepGuards(keys: readonly string[]): Promise<void> {
    const held = new Set([...this.transaction.locks, ...this.sessionLocks.held]);
    const isShared = (key: string): boolean =>
      held.has(statements.lockOf(key, true)) && !held.has(statements.lockOf(key, false));
    return this.sessionLocks.keep(keys.map((key) => statements.lockOf(key, isShared(key))));
  }

  commit(): Promise<boolean> {
    const { sessionLocks } = this;
    if (sessionLocks.any || sessionLocks.anyStrays) {
      return sessionLocks.commit(this.transaction).then((stored) => (stored && this.ended(), stored));
    }
    const { withCommit } = this;
    this.withCommit = undefined;
    if (withCommit) return withCommit().then((stored) => ((this.transaction.open = !stored), stored));
    this.transaction.open = false;
    return this.sql.run(['COMMIT']).then(({ command }) => command !== 'ROLLBACK');
  }

  async rollback(): Promise<void> {
    this.withCommit = undefined;
    if (!this.transaction.open) return;
    await this.sessionLocks.rollback(this.transaction.leaseMs);
    this.ended();
  }

  freeLostGuards(): void {
    void this.sessionLocks.freeLost();
  }

  blocks(other: TransactionControl, minAgeMs: number, maxAgeMs: number, from?: 'outside'): Promise<boolean> {
    return isBlocking(this.sql, StandardControl.sessionIdOf(other), minAgeMs, maxAgeMs, from);
  }

  beforeCursorIsOpened(): Promise<unknown> | undefined {
    if (this.backend !== undefined || this.hints.behindPooler === false) return undefined;
    return this.sql.run([statements.BACKEND]).then(({ rows: [row] }) => {
      this.backend = Number(row?.pid);
      this.hints.behindPooler = this.backend !== this.sql.sessionId;
    });
  }

  sessionEnded(key: string, done: AbortSignal): Promise<boolean> {
    return hasLostGuard(this.sql, key, done, this.backend);
  }

  async isRunning(guardKey?: string): Promise<boolean> {
    return (await askingOutside(this.sql)(findRunning(this.backend ?? this.sql.sessionId, guardKey))).rows.length > 0;
  }

  async describeServer(): Promise<string> {
    return String((await askingOutside(this.sql)(statements.DESCRIBE_SERVER)).rows[0]?.server);
  }

  async ping(notes: readonly string[] = []): Promise<void> {
    await this.sql.run([withNotes(splitNotes(notes)[0] ?? [], statements.PING)]);
  }

  drained(): Promise<unknown> | undefined {
    return this.sql.busyWith && this.sql.run([statements.NOTHING]);
  }

  notes(guards: readonly NamedGuard[]): string[] {
    return guards.map((guard) => noteOf(guard, advisoryLockId(guard.key), this.sql.sessionId));
  }

  postNotes(notes: readonly string[], done: AbortSignal): Promise<unknown> {
    return postNotes(this.sql, this.hints, notes, done);
  }

  inspector(from: 'session' | 'outside'): GuardInspector {
    if (from === 'outside') return postgresInspector(askingOutside(this.sql));
    return postgresInspector((sql) => (this.transaction.open ? askInSavepoint(this.sql, sql) : this.sql.run([sql])));
  }

  results(table: TableName, from?: 'outside'): ResultTable {
    return new PostgresResults(from ? channelOutside(this.sql) : this.sql, table, {
      schemas: (this.hints.schemas ??= new WeakMap()),
      hasSilenceLimit: () => this.transaction.locks.length > 0 || this.sessionLocks.any,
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
    return [statements.silenceLimit(this.transaction.leaseMs), statements.PROTECT];
  }

  private ended(): void {
    this.transaction.open = this.sessionLocks.any;
    this.transaction.locks = NONE;
  }

  /** A chained transaction inherits the modes of the one before it. */
  private async beginWithKeptGuards({ isolation, readOnly, guard }: BeginRequest): Promise<GuardResult> {
    this.transaction.level = isolation ?? (await showIsolation(this.sql, 'default_transaction_isolation'));
    const access = readOnly === this.transaction.readOnly ? '' : readOnly ? ' READ ONLY' : ' READ WRITE';
    const modes = `SET TRANSACTION ISOLATION LEVEL ${this.transaction.level}${access}`;
    await this.sql.run([
      'ROLLBACK AND CHAIN',
      modes,
      statements.silenceLimit(this.transaction.leaseMs),
      statements.PROTECT,
    ]);
    this.transaction.readOnly = readOnly;
    return guard ? this.guard(guard, true) : 'held';
  }

  private tookLate(locks: readonly string[], leaseMs: number): GuardResult {
    this.sessionLocks.add(locks);
    if (leaseMs !== this.transaction.leaseMs) this.afterLimit = [];
    this.transaction.leaseMs = leaseMs;
    return 'held';
  }
}

function withLocks({ keys, shared, waitMs, leaseMs, likelyBusy, alternatives }: GuardRequest): statements.LockRequest {
  const asSharer = shared && new Set(shared);
  const locks = keys.map((key) => statements.lockOf(key, asSharer?.has(key) ?? false));
  // A spread that adds a property takes V8 many times as long.
  return { keys, shared, waitMs, leaseMs, likelyBusy, alternatives, locks };
}
