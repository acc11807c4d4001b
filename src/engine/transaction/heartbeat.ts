import { Timer } from '../../support/clock';

/** The share of a lease after which a silent session may be close enough to its eviction to be in doubt. */
const DOUBT_AT = 0.8;

/** A server ends a guarded session that is silent for a lease. This prevents that, and knows when it may have failed. */
export class Heartbeat {
  #leaseMs = Infinity;
  #heardAt = 0;
  #timer: Timer | undefined;

  constructor(private readonly session: { pingIfIdle(): void }) {}

  get leaseMs(): number {
    return this.#leaseMs;
  }

  get inDoubt(): boolean {
    return performance.now() - this.#heardAt > this.#leaseMs * DOUBT_AT;
  }

  /** The server has answered a statement that was sent then. */
  heard(sentAt: number): void {
    this.#heardAt = Math.max(this.#heardAt, sentAt);
  }

  keepUp(leaseMs: number): void {
    if (leaseMs >= this.#leaseMs) return;
    this.stop();
    this.#leaseMs = leaseMs;
    this.#schedule();
  }

  stop(): void {
    this.#timer = void this.#timer?.clear();
    this.#leaseMs = Infinity;
  }

  #schedule(): void {
    this.#timer = new Timer(this.#leaseMs / 3, () => (this.#schedule(), this.session.pingIfIdle()), false);
  }
}
