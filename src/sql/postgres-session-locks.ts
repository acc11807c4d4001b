import { ignore } from '../support/promises';
import { endHolder } from './postgres-activity';
import { ABORTED, classify, NO_TRANSACTION } from './postgres-errors';
import * as statements from './postgres-sql';
import type { SqlChannel, SqlResult } from './sql-channel';

export const NONE: readonly string[] = [];
const NO_SNAPSHOT = 'SET TRANSACTION ISOLATION LEVEL READ COMMITTED';
const CHAIN = 'COMMIT AND CHAIN';

/** The locks that are to outlast the transaction. */
interface Keeping {
  readonly locks: readonly string[];
  /** The true number of their session. */
  backend: unknown;
  aborted: boolean;
}

/** The transaction that commits. */
interface Ending {
  readonly readOnly: boolean;
  readonly leaseMs: number;
}

/**
 * The guards that are locks of the session, and the ending of a transaction that has any. While the session has one, a
 * transaction stays open, since a pooler would otherwise give the session to another client.
 */
export class SessionLocks {
  #held = NONE;
  /** Those that a statement which failed half-way, or got no answer, may have left locked. */
  #strays = NONE;
  #keeping: Keeping | undefined;
  /** After a COMMIT that was refused behind a pooler. `present` is the session that the connection got next, if any. */
  #lost: { readonly keeping: Keeping; readonly present: Promise<unknown> } | undefined;

  constructor(private readonly sql: SqlChannel) {}

  get any(): boolean {
    return this.#held.length > 0;
  }

  get held(): readonly string[] {
    return this.#held;
  }

  get anyStrays(): boolean {
    return this.#strays.length > 0;
  }

  /** Even a session that comes back may have been lent meanwhile, to a client that the locks then let in. */
  get lost(): boolean {
    return this.#lost !== undefined;
  }

  /** Whether the transaction is to end with AND CHAIN. */
  get chains(): boolean {
    return this.#keeping !== undefined;
  }

  add(locks: readonly string[]): void {
    this.#held = [...this.#held, ...locks];
  }

  addStrays(locks: readonly string[]): void {
    this.#strays = [...this.#strays, ...locks];
  }

  async unlockStraysAfter(first: readonly string[]): Promise<void> {
    await this.sql.run([...first, ...statements.unlockSession(without(this.#strays, this.#held))]);
    this.#strays = this.#strays.filter((lock) => this.#held.includes(lock));
  }

  /** See `TransactionControl.keepGuards`. */
  async keep(locks: readonly string[]): Promise<void> {
    const earlier = this.#keeping;
    const keeping = locks.length > 0 ? { backend: undefined, aborted: false, ...earlier, locks } : undefined;
    this.#keeping = keeping;
    const moved = without(locks, this.#held);
    if (!keeping || (earlier && moved.length === 0)) return;
    const move = (...first: string[]): Promise<SqlResult> =>
      this.sql.run([...first, ...statements.lockSession(moved), statements.BACKEND]).catch((error: unknown) => {
        if (this.sql.codeOf(error) !== ABORTED) this.addStrays(moved);
        throw error;
      });
    const { rows } = await move().catch((error: unknown) => {
      if (this.sql.codeOf(error) !== ABORTED) throw error;
      keeping.aborted = true;
      return moved.length > 0 ? move(statements.RECOVER) : { rows: [] };
    });
    keeping.backend = rows[0]?.pid;
    this.add(moved);
  }

  /** False if the transaction was aborted, and has yet to be rolled back. */
  async commit(ending: Ending): Promise<boolean> {
    const keeping = this.#keeping;
    if (keeping?.aborted) return false;
    const unlock = [
      ...statements.moveToTransaction(this.#unkept(this.#held)),
      ...statements.unlockSession(this.#unkept(this.#strays)),
    ];
    try {
      const sent = keeping ? this.#commitAndChain(unlock, keeping, ending) : this.sql.run([...unlock, 'COMMIT']);
      if ((await sent).command === 'ROLLBACK') return false;
    } catch (error) {
      if (this.sql.codeOf(error) === ABORTED) return false;
      throw error;
    }
    this.#ended();
    return true;
  }

  async rollback(leaseMs: number): Promise<void> {
    const keeping = this.#keeping;
    // In one message, since a pooler may give the next one to another session.
    const unlock = statements.unlockSession(this.#unkept([...this.#held, ...this.#strays]));
    // Under any other level, the SELECT would keep its snapshot, and hold back VACUUM.
    const then = [...(unlock.length > 0 ? [NO_SNAPSHOT, ...unlock] : []), statements.silenceLimit(leaseMs)];
    if (keeping) await this.#rollBackAndChain(then, keeping);
    else await this.sql.run(['ROLLBACK', ...unlock]);
    this.#ended();
  }

  /** A session that the connection still has ends with it. Any other would keep the locks as long as the pooler keeps it. */
  async freeLost(): Promise<void> {
    if (!this.#lost) return;
    const { backend, locks } = this.#lost.keeping;
    if ((await this.#lost.present) !== backend) await endHolder(this.sql, Number(backend), locks);
  }

  /** A COMMIT that fails leaves no transaction open, so what can be made to fail before it is. */
  async #commitAndChain(first: readonly string[], keeping: Keeping, { readOnly, leaseMs }: Ending): Promise<SqlResult> {
    const checks = [...first, 'SET CONSTRAINTS ALL IMMEDIATE'];
    const limit = statements.silenceLimit(leaseMs);
    if (this.#isDirect(keeping)) return this.sql.run([...checks, CHAIN, limit]);
    await this.sql.run(checks);
    // PgBouncer leaves the session with a client that has another message on its way.
    const ahead = this.sql.runAhead?.(CHAIN);
    const start = statements.start({ isolation: 'READ COMMITTED', readOnly, guard: undefined }, false);
    const reopened = ahead && this.sql.run(['ROLLBACK', ...start, limit, statements.BACKEND]);
    const present = Promise.resolve(reopened?.then(({ rows }) => rows[0]?.pid, ignore));
    const result = await (ahead ?? this.sql.run([CHAIN, limit])).catch((error: unknown) => {
      if (classify(error, this.sql.codeOf(error)) === 'refused') this.#lost = { keeping, present };
      throw error;
    });
    await reopened;
    return result;
  }

  async #rollBackAndChain(then: readonly string[], keeping: Keeping): Promise<void> {
    try {
      await this.sql.run(['ROLLBACK AND CHAIN', ...then]);
    } catch (error) {
      if (this.sql.codeOf(error) !== NO_TRANSACTION || !this.#isDirect(keeping)) throw error;
      await this.sql.run(['START TRANSACTION', ...then]);
    }
  }

  #isDirect({ backend }: Keeping): boolean {
    return Number(backend) === this.sql.sessionId;
  }

  #unkept(locks: readonly string[]): readonly string[] {
    return this.#keeping ? without(locks, this.#keeping.locks) : locks;
  }

  #ended(): void {
    const kept = this.#keeping?.locks ?? NONE;
    // The server counts how often a session takes a lock, so one that is listed twice must stay so.
    this.#held = [...without(this.#held, this.#unkept(this.#held)), ...without(kept, this.#held)];
    this.#strays = this.#strays.filter((lock) => kept.includes(lock));
    this.#keeping = undefined;
  }
}

function without(locks: readonly string[], others: readonly string[]): string[] {
  const excluded = new Set(others);
  return locks.filter((lock) => !excluded.has(lock));
}
