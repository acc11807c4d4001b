import type { Completion } from '../contracts/connection';
import { isHeard, publish, warn, type EventDetails, type LockEvent } from '../events';
import type { Budget } from '../locks/budget';
import type { Grant } from '../locks/grant';
import { leaseLost } from '../locks/renewed-lease';
import { Timer } from '../support/clock';
import { withoutIdempotencyLocks } from '../support/idempotency-lock';
import { LONG_HOLD_MS } from '../support/limits';
import { nameOf } from '../support/permit-key';
import { quoteAll } from '../support/quote';
import type { Configuration } from './configuration';
import { isAskedFor, type CallPlan } from './plan';
import { detach } from './storage';
import type { Transaction } from './transaction/transaction';

const KEPT_BY_CHILD =
  'This call has ended, and a call that it started and did not await has kept its key for longer than leaseMs. ' +
  'Start background work through detach().';

const HELD_LONG = 'If that is meant, set longHoldMs. If the method hangs, timeoutMs would end it.';

/** An outage would otherwise give a warning for every call. */
const warnedOfRelease = new WeakSet<Configuration>();
let lastCallId = 0;

/** Tells the listeners what happens to one call. While there are none it builds nothing. */
export class Reporter {
  readonly #callId = ++lastCallId;
  // Not the plan, since a timer that outlives the call would then keep the method's arguments.
  readonly #configuration: Configuration;
  readonly #method: string;
  readonly #keys: readonly string[];
  readonly #modes: CallPlan['modes'];
  readonly #idempotencyKey: string | undefined;
  readonly #silent: boolean;

  constructor(plan: CallPlan) {
    const { configuration, method, keys } = plan;
    this.#configuration = configuration;
    this.#method = method;
    this.#keys = keys;
    this.#modes = plan.modes;
    this.#idempotencyKey = plan.idempotency?.key;
    this.#silent = !isAskedFor(plan);
  }

  get heard(): boolean {
    return !this.#silent && isHeard(this.#configuration.onEvent);
  }

  emit(details: EventDetails): void {
    const { name, onEvent } = this.#configuration;
    const keys = withoutIdempotencyLocks(this.#keys);
    const event: LockEvent = {
      ...details,
      database: name,
      method: this.#method,
      keys,
      callId: this.#callId,
    };
    const modes = this.#modes;
    if (modes) {
      event.keys = keys.map(nameOf);
      event.modes = keys.map((key) => modes.get(key)?.kind ?? 'exclusive');
    }
    if (this.#idempotencyKey !== undefined) event.idempotencyKey = this.#idempotencyKey;
    // A listener's query must not join the call's transaction, where its failure would doom the call.
    detach(() => publish(onEvent, event));
  }

  readonly hookFailed = (error: unknown): void => this.emit({ type: 'hookFailed', error });

  readonly releaseFailed = (error: unknown): void => {
    this.emit({ type: 'releaseFailed', error });
    if (this.#configuration.onEvent || warnedOfRelease.has(this.#configuration)) return;
    warnedOfRelease.add(this.#configuration);
    warn(`A lease of ${this.#method} could not be released, and may block its key for up to leaseMs`, error);
  };

  /** Returns the function to call once the owner has closed the grants. */
  acquired(budget: Budget, grants: readonly Grant[], longHoldMs: number | undefined): (() => void) | undefined {
    if (this.#keys.length === 0) return undefined;
    const since = performance.now();
    const heldMs = (): number => performance.now() - since;
    const longHold =
      longHoldMs === undefined ? new Timer(LONG_HOLD_MS, () => this.#heldLong(heldMs()), false) : undefined;
    if (!this.heard) return longHold && (() => longHold.clear());
    const durationMs = budget.elapsedMs;
    const bypass = grants.find(({ root }) => root.terms.bypass)?.root.terms.bypass;
    if (bypass) this.emit({ type: 'storeBypassed', error: bypass.cause });
    if (budget.contended) this.emit({ type: 'waited', durationMs, waited: budget.times() });
    this.emit({ type: 'acquired', durationMs });
    const stops = grants.map((grant) =>
      grant.root.terms.lease?.lost.listen((cause) => {
        const guarded = grant.stands && grant.findGuard() !== undefined;
        this.emit({ type: 'lost', durationMs: heldMs(), error: leaseLost(grant.key, cause, guarded) });
      }),
    );
    const warnAfter = (ms: number, details?: { advice: string }): void => {
      const timer = setTimeout(() => this.emit({ type: 'longHold', durationMs: heldMs(), ...details }), ms).unref();
      stops.push(() => clearTimeout(timer));
    };
    if (longHoldMs !== undefined && longHoldMs < Infinity) warnAfter(longHoldMs);
    const findKept = (): Grant | undefined => grants.find(({ ended }) => !ended.raised);
    const awaitEnd = (): void => {
      const kept = findKept();
      if (kept) return void kept.ended.listen(awaitEnd);
      for (const stop of stops) stop?.();
      this.emit({ type: 'released', durationMs: heldMs() });
    };
    return () => {
      longHold?.clear();
      const kept = findKept();
      if (kept?.stands && !kept.minimumHold?.lasts) warnAfter(kept.leaseMs, { advice: KEPT_BY_CHILD });
      awaitEnd();
    };
  }

  completed({ startedAt, connectionLoss }: Transaction, completion: Completion, error: unknown): void {
    if (!this.heard) return;
    const durationMs = performance.now() - startedAt;
    if (connectionLoss) this.emit({ type: 'lost', durationMs, error: connectionLoss });
    if (completion === 'committed') this.emit({ type: 'committed', durationMs });
    else this.emit({ type: completion === 'unknown' ? 'commitUnknown' : 'rolledBack', durationMs, error });
  }

  #heldLong(durationMs: number): void {
    this.emit({ type: 'longHold', durationMs, advice: HELD_LONG });
    warn(`${this.#method} has held ${quoteAll(this.#keys)} for a minute. ${HELD_LONG}`);
  }
}
