import {
  keepsSnapshot,
  type Alternatives,
  type BeginRequest,
  type GuardResult,
  type Isolation,
} from '../contracts/control';
import { NONE } from './postgres-session-locks';
import { checkIdleLimit, toIsolation, type PostgresHints } from './postgres-settings';
import * as statements from './postgres-sql';
import type { GuardWaits } from './postgres-waits';
import type { SqlChannel, SqlResult } from './sql-channel';

/** What is known of a session's present transaction. */
export interface TransactionState {
  open: boolean;
  level: Isolation | undefined;
  readOnly: boolean;
  /** Its limit on silence. */
  leaseMs: number;
  /** The guards that are locks of the transaction. */
  locks: readonly string[];
}

/** Whether a try at guards has got them. Its row also shows the level. */
export function readTry({ rows: [row] }: SqlResult, transaction: TransactionState): boolean {
  if (row) transaction.level = toIsolation(row.isolation);
  return row !== undefined;
}

/** BEGIN with its guards, on a session that has none. Where there is one snapshot, it is taken after them. */
export class GuardedBegin {
  constructor(
    private readonly sql: SqlChannel,
    private readonly hints: PostgresHints,
    private readonly waits: GuardWaits,
    private readonly transaction: TransactionState,
    private readonly control: { rollback(): Promise<void> },
  ) {}

  async send(request: BeginRequest, guard: statements.LockRequest | undefined): Promise<GuardResult> {
    const { transaction } = this;
    const checking = guard && checkIdleLimit(this.sql, this.hints, guard.leaseMs);
    if (checking) await checking;
    const start = statements.start(request, transaction.open);
    transaction.open = true;
    transaction.level = request.isolation;
    transaction.readOnly = request.readOnly;
    if (!guard) {
      if (start.length > 0) await this.sql.run(start);
      return 'held';
    }
    if (keepsSnapshot(request.isolation ?? this.hints.defaultIsolation)) return this.#afterWait(start, guard);
    const { alternatives } = guard;
    const take = firstAttempt(guard);
    let result: SqlResult;
    try {
      result = await this.sql.run([...start, take, statements.PROTECT]);
    } catch (error) {
      return this.#abandon(error, guard, NONE);
    }
    const hasRow = readTry(result, transaction);
    const held = alternatives ? chosenIn(result, guard, alternatives) : hasRow ? guard : undefined;
    if (!request.isolation && transaction.level) this.hints.defaultIsolation = transaction.level;
    if (held && !keepsSnapshot(transaction.level)) return this.#took(held);
    if (held || guard.waitMs > 0)
      return this.#afterWait(['ROLLBACK', ...statements.start(request, false)], held ?? guard);
    await this.control.rollback();
    return 'busy';
  }

  /** Leaves behind the time limit of the wait, and the snapshot that was taken before it. */
  async #afterWait(start: readonly string[], request: statements.LockRequest): Promise<GuardResult> {
    const { locks, leaseMs } = request;
    const restart = [...statements.lockSession(locks), 'COMMIT AND CHAIN', ...statements.moveToTransaction(locks)];
    const limit = [statements.silenceLimit(leaseMs), statements.PROTECT];
    try {
      await this.sql.run([...start, ...statements.waitForGuards(request), ...restart, ...limit]);
      return this.#took(request);
    } catch (error) {
      return this.#abandon(error, request, locks);
    }
  }

  async #abandon(error: unknown, request: statements.LockRequest, strays: readonly string[]): Promise<GuardResult> {
    const result = this.waits.explain(error, request, strays);
    await this.control.rollback();
    return result;
  }

  #took({ locks, leaseMs }: statements.LockRequest): GuardResult {
    this.transaction.locks = locks;
    this.transaction.leaseMs = leaseMs;
    return 'held';
  }
}

function firstAttempt(guard: statements.LockRequest): string {
  const { keys, alternatives, likelyBusy, waitMs, leaseMs } = guard;
  if (alternatives) return statements.tryAnyGuard([...keys, ...alternatives.keys], leaseMs);
  return likelyBusy && keys.length === 1 && waitMs > 0
    ? statements.awaitGuard(guard)
    : statements.tryGuards(guard, 'transaction');
}

/** The request for the guard that was free, if one was. */
function chosenIn(
  { rows: [row] }: SqlResult,
  guard: statements.LockRequest,
  alternatives: Alternatives,
): statements.LockRequest | undefined {
  const key = [...guard.keys, ...alternatives.keys][Number(row?.taken ?? NaN)];
  alternatives.tried(key);
  return key === undefined ? undefined : { ...guard, keys: [key], locks: [statements.lockOf(key, false)] };
}
