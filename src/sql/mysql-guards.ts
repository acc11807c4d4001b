import type { GuardRequest, GuardResult } from '../contracts/control';
import { RELEASE_MS } from '../support/limits';
import { settlesWithin } from '../support/promises';
import { warnOfIdleLimit } from './idle-limit';
import { explainWait } from './mysql-errors';
import * as statements from './mysql-sql';
import type { SqlChannel } from './sql-channel';

/** What the transactions of one pool have learned. */
export interface MysqlHints {
  /** The server's innodb_rollback_on_timeout. While it is unknown, a timeout is taken for a rollback. */
  rollsBackOnTimeout?: boolean;
  /** See `Database.identity`. */
  identity?: string;
  /** The database that the pool's connections start in, or empty. Without a driver's word, the first one that was seen. */
  database?: string | undefined;
  /** The database that the first connection was found in. Our tables are there if the pool names none. */
  schema?: string | undefined;
  warnedOfIdleLimit?: boolean;
}

/** The named locks of one session, and the limit on silence that comes with them. */
export class MysqlGuards {
  /** Also the keys of an attempt that is under way, or that failed and could not be undone. */
  private held: readonly string[] = [];
  /** Set while the session's wait_timeout is a lease. */
  private leaseMs: number | undefined;
  /** MariaDB's limits on an idle transaction, while they are switched off. */
  private idleLimits: readonly number[] | undefined;
  private holder = '';
  /** The pool's database, once a `USE` is known to have left this connection in another. */
  private home: string | undefined;

  constructor(
    private readonly sql: SqlChannel,
    private readonly hints: MysqlHints,
  ) {}

  get any(): boolean {
    return this.held.length > 0;
  }

  /** As the server has told it, which a proxy's own number may not be. */
  get sessionId(): string {
    return this.holder;
  }

  /** Asks through another session. */
  async stand(other: SqlChannel): Promise<boolean> {
    const [key] = this.held;
    if (key === undefined) return true;
    return String((await other.run([statements.findHolder(key)])).rows[0]?.session_id) === this.holder;
  }

  /** Returns a promise only if there are others to release. */
  keepOnly(kept: readonly string[]): Promise<void> | undefined {
    if (this.held.length === kept.length) return undefined;
    const released = this.releaseAllBut(kept, kept.length > 0 ? this.leaseMs : undefined);
    return settlesWithin(released, RELEASE_MS).then((settled) =>
      settled ? released : Promise.reject(new Error('The database did not answer RELEASE_LOCK.')),
    );
  }

  /** With anything but `held`, or without `keep`, the session has what it had before. */
  async attempt(request: GuardRequest, keep: boolean): Promise<GuardResult> {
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
    this.holder = String(row?.session_id);
    const { database } = this.hints;
    if (Number(row?.held) === 1 && database !== undefined && String(row?.db ?? '') !== database) {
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
}
