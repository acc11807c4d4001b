import { LockTimeoutError, type LockHolder, type WaitTimes } from '../errors';
import { FIRST_ANSWER_MS, LAST_ANSWER_MS } from '../support/limits';
import { quote } from '../support/quote';

export type Stage = keyof WaitTimes;

/** One call's `waitMs`, and the stages that it is spent in. */
export class Budget {
  readonly startedAt = performance.now();
  #contended = false;
  readonly #spent: WaitTimes = { queue: 0, lease: 0, connection: 0, guard: 0 };
  #stage: Stage = 'queue';
  #stageStartedAt = this.startedAt;

  constructor(readonly waitMs: number) {}

  /** Whether the call found a key taken. */
  get contended(): boolean {
    return this.#contended;
  }

  get elapsedMs(): number {
    return performance.now() - this.startedAt;
  }

  get remainingMs(): number {
    return Math.max(0, Math.ceil(this.waitMs - this.elapsedMs));
  }

  /** How long a request that is under way may still take. */
  get graceMs(): number {
    return Math.max(this.remainingMs, Math.ceil(FIRST_ANSWER_MS - this.elapsedMs), LAST_ANSWER_MS);
  }

  noteContention(): void {
    this.#contended = true;
  }

  enter(stage: Stage): void {
    const now = performance.now();
    this.#spent[this.#stage] += now - this.#stageStartedAt;
    this.#stage = stage;
    this.#stageStartedAt = now;
  }

  times(): WaitTimes {
    this.enter(this.#stage);
    return { ...this.#spent };
  }

  timeout(key: string | undefined, advice: string, holder?: LockHolder): LockTimeoutError {
    const waited = this.times();
    const stages = Object.entries(waited)
      .filter(([stage, ms]) => ms >= 1 || stage === this.#stage)
      .map(([stage, ms]) => `${stage} ${Math.round(ms as number)} ms`);
    const heldBy = holder
      ? ` ${quote(holder.method)} in process ${holder.pid} on ${quote(holder.host)} has held it for ${holder.heldMs} ms.`
      : '';
    const what = key === undefined ? 'begin a transaction' : `lock ${quote(key)}`;
    const message = `Could not ${what} within ${this.waitMs} ms (${stages.join(', ')}).${heldBy} ${advice}`;
    return new LockTimeoutError(message, { key, waited, holder });
  }
}

export const BUSY_ADVICE = 'Try again later, raise waitMs, or use a finer key.';
