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
import { ignore } from '../support/promises';
import { askingOutside, channelOutside } from './ask';
import { hasEnded, isBlocking } from './mysql-activity';
import { classify, LEVEL_IN_TRANSACTION, mayHideRollback, NO_SUCH_SAVEPOINT, provesRollback } from './mysql-errors';
import { MysqlGuards, type MysqlHints } from './mysql-guards';
import { mysqlInspector, postNotes } from './mysql-inspector';
import { isOpen, notUndone, ProcedureWatch, undoneUnheard } from './mysql-procedures';
import { MysqlResults } from './mysql-results';
import * as statements from './mysql-sql';
import { noteOf } from './notes';
import type { SqlChannel } from './sql-channel';
import { StandardControl } from './standard-control';
import { changesSession, mayEndTransaction, runsRoutine, setsIsolation } from './statement-text';

/**
 * MySQL and MariaDB. A named lock belongs to the session: it survives savepoints and COMMIT, until `cleanUp`.
 * Taking one reads no table, so InnoDB's snapshot follows it even in a transaction that is open already.
 */
export class MysqlControl extends StandardControl implements TransactionControl {
  changedSession = false;
  private readonly guards: MysqlGuards;
  private kept: readonly string[] = [];
  private undoneBy: { error: unknown } | undefined;
  private mayBeUndone = false;
  private mayHaveEnded = false;
  /** Whether the open transaction, or else the next, may have another level than the session's. */
  private levelInDoubt = false;
  private procedures: ProcedureWatch | undefined;

  constructor(
    sql: SqlChannel,
    private readonly hints: MysqlHints,
    /** Whether the ORM has sent BEGIN itself. */
    private open = false,
    /** The level that it named then, which the server does not tell. */
    private level?: Isolation,
    private mayHaveRestarted = false,
  ) {
    super(sql);
    this.guards = new MysqlGuards(sql, hints);
  }

  get committedEarly(): boolean {
    return this.procedures?.mayHaveCommitted ?? false;
  }

  async begin(request: BeginRequest): Promise<GuardResult> {
    if (this.hints.identity === undefined) await this.readSettings();
    const result = request.guard ? await this.guards.attempt(request.guard, true) : 'held';
    if (result !== 'held') return result;
    const start = statements.start(request, this.open);
    this.open = true;
    this.procedures = undefined;
    this.mayBeUndone = this.mayHaveEnded = this.mayHaveRestarted = false;
    if (start.length === 0) return 'held';
    this.level = request.isolation;
    if (this.level) this.levelInDoubt = false;
    await this.sql.run(start).catch((error: unknown) => {
      if (this.sql.codeOf(error) !== LEVEL_IN_TRANSACTION) throw error;
      // The connection's last user has left one open, which START TRANSACTION would have committed.
      return this.sql.run(['COMMIT AND NO CHAIN', ...start]);
    });
    return 'held';
  }

  async guard(request: GuardRequest): Promise<GuardResult> {
    if (this.hints.identity === undefined) await this.readSettings();
    return this.guards.attempt(request, true);
  }

  probe(request: GuardRequest): Promise<GuardResult> {
    return this.guards.attempt(request, false);
  }

  async isolation(): Promise<Isolation> {
    if (this.level) return this.level;
    const [row] = (await this.sql.run([statements.READ_ISOLATION])).rows;
    return (this.level = String(row?.Value).replace('-', ' ') as Isolation);
  }

  async keepsSnapshot(): Promise<boolean> {
    // The server does not tell the level of a transaction that the user's SQL has begun in place of this one.
    if ((this.mayHaveRestarted || this.committedEarly) && !this.procedures?.leftNoTransaction) return true;
    return this.levelInDoubt || keepsSnapshot(await this.isolation());
  }

  /** The open transaction keeps its level, and the server would no longer tell it. */
  beforeIsolationIsSet(): Promise<unknown> {
    return this.isolation();
  }

  doubtIsolation(): void {
    this.levelInDoubt ||= !this.open || !this.level;
  }

  /** SQL that commits takes the savepoints with it, and has stored their work. */
  override releaseSavepoint(name: string): Promise<void> {
    return super.releaseSavepoint(name).catch((error: unknown) => {
      if (!this.wentWithCommit(error)) throw error;
    });
  }

  override rollbackToSavepoint(name: string): Promise<void> {
    return super.rollbackToSavepoint(name).catch((cause: unknown) => {
      throw this.wentWithCommit(cause) ? notUndone(cause) : cause;
    });
  }

  async keepGuards(keys: readonly string[]): Promise<void> {
    this.kept = keys;
  }

  async commit(): Promise<boolean> {
    if (this.mayBeUndone && !(await this.isStillOpen())) return false;
    await this.end('COMMIT');
    return true;
  }

  async rollback(): Promise<void> {
    if (this.open) await this.end('ROLLBACK');
  }

  cleanUp(): Promise<void> | undefined {
    const { kept } = this;
    this.kept = [];
    return this.guards.keepOnly(kept);
  }

  blocks(other: TransactionControl, _minAgeMs: number, _maxAgeMs: number, from?: 'outside'): Promise<boolean> {
    return isBlocking(this.sql, StandardControl.sessionIdOf(other), from);
  }

  sessionEnded(_key: string, done: AbortSignal): Promise<boolean> {
    return hasEnded(this.sql, this.guards.sessionId, done);
  }

  async isRunning(guardKey?: string): Promise<boolean> {
    return (await askingOutside(this.sql)(statements.findRunning(this.sql.sessionId, guardKey))).rows.length > 0;
  }

  async describeServer(): Promise<string> {
    return String((await askingOutside(this.sql)(statements.READ_SETTINGS)).rows[0]?.identity);
  }

  async ping(): Promise<void> {
    await this.sql.run(['SELECT 1']);
  }

  /** After a statement that timed out, `investigate` has waited already. */
  drained(): Promise<unknown> | undefined {
    return this.mayBeUndone || this.mayHaveEnded ? this.ping() : undefined;
  }

  notes(guards: readonly NamedGuard[]): string[] {
    return guards.map((guard) => noteOf(guard, statements.guardName(guard.key), Number(this.guards.sessionId)));
  }

  postNotes(notes: readonly string[], done: AbortSignal): Promise<unknown> {
    return postNotes(this.sql, notes, done);
  }

  inspector(from: 'session' | 'outside'): GuardInspector {
    return mysqlInspector(from === 'outside' ? askingOutside(this.sql) : (sql) => this.sql.run([sql]));
  }

  /** In the pool's database, wherever a `USE` has taken the session. A guard brings the limit on silence with it. */
  results({ schema = this.hints.database || this.hints.schema, name }: TableName, from?: 'outside'): ResultTable {
    return new MysqlResults(from ? channelOutside(this.sql) : this.sql, { schema, name }, (id, leaseMs) =>
      this.guards.any ? undefined : this.guard({ keys: [id], waitMs: 0, leaseMs }),
    );
  }

  /** Asks through another session. */
  guardsStand(other: SqlChannel): Promise<boolean> {
    return this.guards.stand(other);
  }

  watch<T>(sql: string, send: () => PromiseLike<T>): PromiseLike<T> {
    this.changedSession ||= changesSession(sql);
    if (!this.open && setsIsolation(sql) && !/committed/i.test(sql)) this.doubtIsolation();
    if (!mayEndTransaction(sql)) return send();
    const procedures = (this.procedures ??= new ProcedureWatch(this.sql, (error) => (this.undoneBy = { error })));
    const run = (): PromiseLike<T> => procedures.run(sql, send, this.commitsSavepoints);
    // A routine may set the session's level, as reports do with READ UNCOMMITTED.
    return !this.level && runsRoutine(sql) ? this.beforeIsolationIsSet().then(run) : run();
  }

  /** After DDL or a procedure, a transaction that has gone may just as well have committed. */
  noteUnheard(sql: string): void {
    this.mayHaveRestarted ||= runsRoutine(sql);
    this.mayHaveEnded ||= mayEndTransaction(sql);
    this.mayBeUndone = !this.mayHaveEnded && !this.procedures?.leftNoTransaction;
  }

  confirmOpen(): Promise<void> | undefined {
    if (!this.mayBeUndone || !this.open) return undefined;
    return this.isStillOpen().then((open) => {
      if (!open) throw (this.undoneBy = { error: undoneUnheard() }).error;
    });
  }

  investigate(error: unknown): Promise<void> | undefined {
    if (this.procedures?.leftNoTransaction || !mayHideRollback(this.classify(error), this.sql.codeOf(error)))
      return undefined;
    return isOpen(this.sql).then(
      (open) => void (open || (this.undoneBy = { error })),
      (answer: unknown) => (this.classify(answer) === 'refused' ? undefined : Promise.reject(answer)),
    );
  }

  classify(error: unknown): Fault {
    if (this.undoneBy && this.undoneBy.error === error) return 'rolled-back';
    return classify(error, this.sql.codeOf(error), this.hints.rollsBackOnTimeout ?? true);
  }

  provesRollback(error: unknown): boolean {
    return provesRollback(this.sql.codeOf(error));
  }

  /** With completion_type CHAIN, the server begins another transaction, which the connection's next user would get. */
  private async end(how: 'COMMIT' | 'ROLLBACK'): Promise<void> {
    const { inTransaction } = await this.sql.run([how]);
    this.open = this.levelInDoubt = false;
    if (inTransaction) await this.sql.run(['ROLLBACK AND NO CHAIN']).catch(ignore);
  }

  private async isStillOpen(): Promise<boolean> {
    this.mayBeUndone = !(await isOpen(this.sql));
    return !this.mayBeUndone;
  }

  private wentWithCommit(error: unknown): boolean {
    return this.committedEarly && this.sql.codeOf(error) === NO_SUCH_SAVEPOINT;
  }

  private async readSettings(): Promise<void> {
    const [row] = (await this.sql.run([statements.READ_SETTINGS])).rows;
    this.hints.rollsBackOnTimeout = Number(row?.rolls_back) !== 0;
    this.hints.identity = String(row?.identity);
    this.hints.database ??= String(row?.db ?? '');
    if (row?.db) this.hints.schema ??= String(row.db);
  }
}
