import type { Lease } from '../contracts/lock-store';
import { LockLostError } from '../errors';
import { Timer } from '../support/clock';
import { LEASE_SLICE_MS, MAX_LEASE_SLICE_MS, RELEASE_MS } from '../support/limits';
import { settlesWithin, start } from '../support/promises';
import { quote } from '../support/quote';
import { Signal } from '../support/signal';

const RETRY_MS = 100;

interface LeaseTerms {
  readonly leaseMs: number;
  readonly guarded: boolean;
  readonly method: string;
  readonly releaseFailed: (error: unknown) => void;
}

/** Renews a lease until it is released, and raises a signal if it ends before that. */
export class RenewedLease {
  readonly lost = new Signal();
  readonly #grantedAt = performance.now();
  #usedAt: number | undefined;
  #validUntil: number;
  #timer: Timer | undefined;
  #extension: NodeJS.Immediate | undefined;
  #released = false;
  /** Unless a renewal has been sent after this, somebody may have freed it. */
  #doubtedAt: number | undefined;
  #lastsUntil = 0;
  readonly leaseMs: number;
  readonly guarded: boolean;
  /** The method that the store knows as its holder. The lease may have been passed on to another since. */
  readonly method: string;
  private readonly releaseFailed: (error: unknown) => void;

  constructor(
    private readonly lease: Lease,
    { leaseMs, guarded, method, releaseFailed }: LeaseTerms,
    private readonly watcher: { revoked(lease: RenewedLease): void },
  ) {
    this.leaseMs = leaseMs;
    this.guarded = guarded;
    this.method = method;
    this.releaseFailed = releaseFailed;
    this.#validUntil = lease.validUntil;
    if (this.#validUntil - this.#grantedAt > (leaseMs * 2) / 3) this.#scheduleRenewal();
    else this.#extension = setImmediate(() => this.#extend());
  }

  /**
   * Whether this process may still pass it to a waiter of its own. One that was waiting before the slice began passes
   * nobody who has asked since, and so may have it for longer.
   */
  hasSliceLeftFor(waitingSince: number): boolean {
    const begunAt = this.#usedAt ?? this.#grantedAt;
    const sliceMs = waitingSince < begunAt ? MAX_LEASE_SLICE_MS : LEASE_SLICE_MS;
    return performance.now() < begunAt + Math.min(sliceMs, this.leaseMs / 3);
  }

  /** A method starts under it. The slice begins with the first, which may have waited long for the pool. */
  use(): void {
    this.#extend();
    this.#usedAt ??= performance.now();
  }

  /** A lease granted for a short time is extended once BEGIN is out, and before the method can block the event loop. */
  #extend(): void {
    if (!this.#extension) return;
    clearImmediate(this.#extension);
    this.#extension = undefined;
    if (!this.#released) void this.renew();
  }

  /** After a pause of the process the timers lag, so the clock is asked instead. */
  get inDoubt(): boolean {
    return !this.lost.raised && (this.#doubtedAt !== undefined || performance.now() >= this.#validUntil);
  }

  /** Of the time that `lastUntil` has asked for. */
  get leftMs(): number {
    return this.#lastsUntil && Math.ceil(this.#lastsUntil - performance.now());
  }

  doubt(): void {
    this.#doubtedAt = performance.now();
  }

  /** The store keeps it until that `performance.now()`, even if it is released or the process ends. */
  lastUntil(time: number): void {
    this.#lastsUntil = time;
    if (time > this.#validUntil && !this.#released) void this.renew();
  }

  async renew(): Promise<void> {
    const sentAt = performance.now();
    const renewal = this.#tryRenewal(sentAt);
    const patienceMs = this.#validUntil > sentAt ? this.#validUntil - sentAt : RELEASE_MS;
    const answered = await settlesWithin(renewal, Math.min(patienceMs + RETRY_MS, RELEASE_MS));
    if (this.#released || this.lost.raised) return;
    if (answered && (await renewal) === 'renewed') this.#scheduleRenewal();
    else if (performance.now() >= this.#validUntil) {
      this.lost.raise(new Error('The lease ran out while the lock store could not be reached.'));
    } else this.#renewIn(Math.min(RETRY_MS, this.leaseMs / 3));
  }

  /** Never fails and never takes long: a lease that is left behind runs out. */
  release(): Promise<unknown> {
    this.#released = true;
    this.#timer = void this.#timer?.clear();
    const { leftMs } = this;
    const released = start<unknown>(() => (leftMs > 0 ? this.lease.renew(leftMs) : this.lease.release()));
    return settlesWithin(released, RELEASE_MS, this.releaseFailed);
  }

  async #tryRenewal(sentAt: number): Promise<'renewed' | 'failed'> {
    try {
      if (await this.lease.renew(Math.max(this.leaseMs, this.leftMs))) {
        if (sentAt >= (this.#doubtedAt ?? Infinity)) this.#doubtedAt = undefined;
        this.#validUntil = Math.max(this.#validUntil, sentAt + this.leaseMs);
        return 'renewed';
      }
      if (this.lease.revoked) this.watcher.revoked(this);
      if (!this.#released) this.lost.raise(new Error('The lock store no longer has the lease.'));
    } catch {
      // Unreachable is not lost: the lease stands until its time is up.
    }
    return 'failed';
  }

  #scheduleRenewal(): void {
    this.#renewIn(this.#validUntil - performance.now() - (this.leaseMs * 2) / 3);
  }

  #renewIn(ms: number): void {
    this.#timer?.clear();
    this.#timer = new Timer(ms, () => void this.renew(), false);
  }
}

export function leaseLost(key: string, cause: unknown, guarded = false): LockLostError {
  const effect = guarded
    ? '. The guard in the database still keeps other transactions out, and the call goes on.'
    : ', so another call may have had the key. What has been committed under it stays.';
  const message = `The lease on ${quote(key)} ended early${effect} If the process was paused or blocked for longer than leaseMs, raise that.`;
  return new LockLostError(message, { key, cause });
}
