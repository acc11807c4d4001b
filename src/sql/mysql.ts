import type {
  BeginRequest,
  Fault,
  GuardRequest,
  GuardResult,
  Isolation,
  TransactionControl,
} from '../contracts/control';
import type { GuardInspector, NamedGuard } from '../contracts/inspector';
import type { ResultTable, TableName } from '../contracts/result-table';
import { RELEASE_MS } from '../support/limits';
import { ignore, settlesWithin } from '../support/promises';
import { askingOutside, channelOutside } from './ask';
import { warnOfIdleLimit } from './idle-limit';
import { hasEnded, isBlocking } from './mysql-activity';
import { classify, explainWait, mayHideRollback, NO_SUCH_SAVEPOINT, provesRollback } from './mysql-errors';
import { mysqlInspector, postNotes } from './mysql-inspector';
import { ProcedureWatch } from './mysql-procedures';
import { MysqlResults } from './mysql-results';
import * as statements from './mysql-sql';
import { noteOf } from './notes';
import type { SqlChannel } from './sql-channel';
import { StandardControl } from './standard-control';
import { mayEndTransaction } from './statement-text';

/** What the transactions of one pool have learned. */
export interface MysqlHints {
  /** The server's innodb_rollback_on_timeout. While it is unknown, a timeout is taken for a rollback. */
  rollsBackOnTimeout?: boolean;
  /** See `Database.identity`. */
  identity?: string;
  /** The database that the pool's connections start in. Without a driver's word, the first one that was seen. */
  database?: string | undefined;
  warnedOfIdleLimit?: boolean;
}

/**
 * MySQL and MariaDB. A named lock belongs to the session: it survives savepoints and COMMIT, until `cleanUp`.
 * Taking one reads no table, so InnoDB's snapshot follows it even in a transaction that is open already.
 */
export class MysqlControl extends StandardControl implements TransactionControl {
  /** Also the keys of an attempt that is under way, or that failed and could not be undone. */
  private held: readonly string[] = [];
  /** Set while the session's wait_timeout is a lease. */
  private leaseMs: number | undefined;
  /** MariaDB's limits on an idle transaction, while they are switched off. */
  private idleLimits: readonly number[] | undefined;
  private kept: readonly string[] = [];
  private sessionId = '';
  /** The pool's database, once a `USE` is known to have left this connection in another. */
  private home: string | undefined;
  private undoneBy: { error: unknown } | undefined;
  private procedures: ProcedureWatch | undefined;

  constructor(
    sql: SqlChannel,
    private readonly hints: MysqlHints,
    /** Whether the ORM has sent BEGIN itself. */
    private open = false,
    /** The level that it named then, which the server does not tell. */
    private level?: Isolation,
  ) {
    super(sql);
  }

  get committedEarly(): boolean {
    return this.procedures?.mayHaveCommitted ?? false;
  }

  async begin(request: BeginRequest): Promise<GuardResult> {
    if (this.hints.identity === undefined) await this.readSettings();
    const result = request.guard ? await this.attempt(request.guard, true) : 'held';
    if (result !== 'held') return result;
    const start = statements.start(request, this.open);
    this.open = true;
    this.procedures = undefined;
    if (start.length === 0) return 'held';
    this.level = request.isolation;
    await this.sql.run(start);
    return 'held';
  }

  async guard(request: GuardRequest): Promise<GuardResult> {
    if (this.hints.identity === undefined) await this.readSettings();
    return this.attempt(request, true);
  }

  probe(request: GuardRequest): Promise<GuardResult> {
    return this.attempt(request, false);
  }

  async isolation(): Promise<Isolation> {
    if (this.level) return this.level;
    const [row] = (await this.sql.run([statements.READ_ISOLATION])).rows;
    return (this.level = String(row?.Value).replace('-', ' ') as Isolation);
  }

  async keepsSnapshot(): Promise<boolean> {
    return !(await this.isolation()).startsWith('READ ');
  }

  /** The open transaction keeps its level, and the server would no longer tell it. */
  beforeIsolationIsSet(): Promise<unknown> {
    return this.isolation();
  }

  async keepGuards(keys: readonly string[]): Promise<void> {
    this.kept = keys;
  }

  async commit(): Promise<boolean> {
    await this.sql.run(['COMMIT']);
    this.open = false;
    return true;
  }

  async rollback(): Promise<void> {
    if (this.open) await this.sql.run(['ROLLBACK']);
    this.open = false;
  }

  cleanUp(): Promise<void> | undefined {
    const { kept } = this;
    this.kept = [];
    if (this.held.length === kept.length) return undefined;
    const released = this.releaseAllBut(kept, kept.length > 0 ? this.leaseMs : undefined);
    return settlesWithin(released, RELEASE_MS).then((settled) =>
      settled ? released : Promise.reject(new Error('The database did not answer RELEASE_LOCK.')),
    );
  }

  blocks(other: TransactionControl): Promise<boolean> {
    return isBlocking(this.sql, StandardControl.sessionIdOf(other));
  }

  sessionEnded(_key: string, done: AbortSignal): Promise<boolean> {
    return hasEnded(this.sql, this.sessionId, done);
  }

  async ping(): Promise<void> {
    await this.sql.run(['SELECT 1']);
  }

  notes(guards: readonly NamedGuard[]): string[] {
    return guards.map((guard) => noteOf(guard, statements.guardName(guard.key), Number(this.sessionId)));
  }

  postNotes(notes: readonly string[], done: AbortSignal): Promise<unknown> {
    return postNotes(this.sql, notes, done);
  }

  inspector(from: 'session' | 'outside'): GuardInspector {
    return mysqlInspector(from === 'outside' ? askingOutside(this.sql) : (sql) => this.sql.run([sql]));
  }

  /** In the pool's database, wherever a `USE` has taken the session. A guard brings the limit on silence with it. */
  results({ schema = this.hints.database, name }: TableName, from?: 'outside'): ResultTable {
    return new MysqlResults(from ? channelOutside(this.sql) : this.sql, { schema, name }, (id, leaseMs) =>
      this.held.length > 0 ? undefined : this.guard({ keys: [id], waitMs: 0, leaseMs }),
    );
  }

  /** Asks through another session. */
  async guardsStand(other: SqlChannel): Promise<boolean> {
    const [key] = this.held;
    if (key === undefined) return true;
    return String((await other.run([statements.findHolder(key)])).rows[0]?.session_id) === this.sessionId;
  }

  watch<T>(sql: string, send: () => PromiseLike<T>): PromiseLike<T> {
    if (!mayEndTransaction(sql)) return send();
    return (this.procedures ??= new ProcedureWatch(this.sql, (error) => (this.undoneBy = { error }))).run(
      sql,
      send,
      this.commitsSavepoints,
    );
  }

  investigate(error: unknown): Promise<void> | undefined {
    if (this.procedures?.leftNoTransaction || !mayHideRollback(this.classify(error), this.sql.codeOf(error)))
      return undefined;
    return this.sql.run(statements.PROVE_OPEN).then(ignore, (answer: unknown) => {
      if (this.sql.codeOf(answer) === NO_SUCH_SAVEPOINT) this.undoneBy = { error };
      // A transaction that has touched an Aria table refuses savepoints, and so is still open.
      else if (this.classify(answer) !== 'refused') throw answer;
    });
  }

  classify(error: unknown): Fault {
    if (this.undoneBy && this.undoneBy.error === error) return 'rolled-back';
    return classify(error, this.sql.codeOf(error), this.hints.rollsBackOnTimeout ?? true);
  }

  provesRollback(error: unknown): boolean {
    return provesRollback(this.sql.codeOf(error));
  }

  private async attempt(request: GuardRequest, keep: boolean): Promise<GuardResult> {
    const { held, leaseMs } = this;
    // The server counts how often a session takes a name, and one release must free it.
    const keys = request.keys.filter((key) => !held.includes(key));
    if (keys.length === 0) return 'held';
    // First, so that a holder is never without the limit.
    if (request.leaseMs !== leaseMs) await this.sql.run([statements.limitSilence(request.leaseMs, held.length === 0)]);
    this.leaseMs = request.leaseMs;
    this.held = [...held, ...keys];
    let result: GuardResult | undefined;
    try {
      result = await this.take({ ...request, keys });
      return result;
    } catch (error) {
      result = explainWait(this.sql.codeOf(error));
      if (result) return result;
      throw error;
    } finally {
      if (result !== 'held' || !keep) {
        await this.releaseAllBut(held, leaseMs).catch((error: unknown) => (result ? Promise.reject(error) : undefined));
      }
    }
  }

  /** A connection that has moved takes the names of both databases, so it excludes the rest of its pool too. */
  private async take(request: GuardRequest): Promise<GuardResult> {
    let [row] = (await this.sql.run([statements.takeGuards(request)])).rows;
    this.sessionId = String(row?.session_id);
    const { database } = this.hints;
    if (Number(row?.held) === 1 && database && String(row?.db) !== database) {
      this.home = statements.nameLiteral(database);
      [row] = (await this.sql.run([statements.takeGuards(request, this.home)])).rows;
    }
    if (Number(row?.held) !== 1) return 'busy';
    const idleLimits = String(row?.idle_limits).split(',').map(Number);
    if (idleLimits.some((seconds) => seconds > 0)) await this.switchOff(idleLimits, request.leaseMs);
    return 'held';
  }

  private async switchOff(idleLimits: readonly number[], leaseMs: number): Promise<void> {
    this.idleLimits ??= idleLimits;
    await this.sql.run([`SET ${statements.idleLimits([])}`]);
    statements.IDLE_LIMITS.forEach((name, index) =>
      warnOfIdleLimit(this.hints, name, (idleLimits[index] ?? 0) * 1000, leaseMs),
    );
  }

  private async releaseAllBut(kept: readonly string[], leaseMs: number | undefined): Promise<void> {
    const staying = new Set(kept);
    const going = this.held.filter((key) => !staying.has(key));
    const release = statements.releaseGuards(going, leaseMs, this.home);
    const restored = leaseMs === undefined ? this.idleLimits : undefined;
    await this.sql.run([restored ? `${release}, ${statements.idleLimits(restored)}` : release]);
    if (restored) this.idleLimits = undefined;
    this.held = kept;
    this.leaseMs = leaseMs;
  }

  private async readSettings(): Promise<void> {
    const [row] = (await this.sql.run([statements.READ_SETTINGS])).rows;
    this.hints.rollsBackOnTimeout = Number(row?.rolls_back) !== 0;
    this.hints.identity = String(row?.identity);
    if (row?.db) this.hints.database ??= String(row.db);
  }
}
