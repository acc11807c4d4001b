import type { TransactionLink } from '../contracts/connection';
import type { BusyError, Defaults, Propagation, ResultCodec } from '../contracts/options';
import { EXCLUSIVE, type LockMode } from '../locks/mode';
import type { Outcome } from '../support/promises';
import type { Configuration, Settings } from './configuration';

/** How a call behaves inside another's transaction. */
export interface NestingRules {
  /** Whether a call that names another isolation level is refused. */
  readonly checksIsolation: boolean;
  /** Whether the call's failure fails the transaction, and the transaction's rollback the call. */
  readonly sharesFailure: boolean;
  /** What the ORM's own transaction call does inside the method. */
  readonly ormTransaction: 'NESTED' | 'REQUIRES_NEW';
}

export const STANDARD_RULES: NestingRules = { checksIsolation: true, sharesFailure: true, ormTransaction: 'NESTED' };

export interface KeySet {
  /** Sorted. */
  readonly keys: readonly string[];
  /** For each key. Absent if all are exclusive. */
  readonly modes: ReadonlyMap<string, LockMode> | undefined;
}

/** Nothing for a key that is not in the set. */
export function modeIn({ keys, modes }: KeySet, key: string): LockMode | undefined {
  return modes ? modes.get(key) : keys.includes(key) ? EXCLUSIVE : undefined;
}

export interface Idempotency {
  /** With its namespace. */
  readonly key: string;
  /** The key that is locked for it. */
  readonly lock: string;
  /** A hash. */
  readonly fingerprint: string | undefined;
  readonly codec: ResultCodec | undefined;
}

/** A call's options and keys, worked out once. */
export interface CallPlan extends KeySet {
  /**
   * A decorator or function; the ORM's own transaction call; a transaction that the ORM begins unasked, as for a plain
   * `save()`; or one statement that the user sent outside any.
   */
  readonly origin: 'library' | 'orm' | 'plain' | 'statement';
  readonly method: string;
  readonly configuration: Configuration;
  /** The options of the call itself. */
  readonly given: Defaults & { readonly database?: unknown };
  /** The same, over the configuration's defaults. */
  readonly settings: Settings;
  /** Absent for a lock alone. */
  readonly propagation: Propagation | undefined;
  /** The limit on a lock's method where that begins no transaction. No default applies. */
  readonly lockTimeoutMs: number;
  readonly rules: NestingRules;
  readonly signal: AbortSignal | undefined;
  /** Finds the transaction that the call was told to join. */
  readonly findTransaction: (() => TransactionLink | undefined) | undefined;
  readonly onBusy: ((error: BusyError) => unknown) | undefined;
  readonly idempotency?: Idempotency | undefined;
  /** Runs in the method's place and context, once the call has its keys and its scope. `perform` runs the method. */
  readonly around?: (perform: () => Promise<Outcome<unknown>>) => Promise<Outcome<unknown>>;
  readonly work: () => unknown;
}

/** An integration may lift `waitMs` so as to wait for a busy pool as the ORM does, but never to wait for itself. */
export function selfWaitMs({ origin, rules, settings, configuration }: CallPlan): number {
  const lifted = settings.waitMs === Infinity && (origin !== 'library' || rules !== STANDARD_RULES);
  return lifted ? configuration.defaults.waitMs : settings.waitMs;
}

/** Whether the user asked for the transaction. Only then does it raise events and run `onBegin`. */
export function isAskedFor({ origin }: CallPlan): boolean {
  return origin === 'library' || origin === 'orm';
}

export const NO_KEYS: readonly string[] = Object.freeze([]);

/** The plan of a transaction that no decorator or function asked for. */
export function internalPlan(
  configuration: Configuration,
  origin: CallPlan['origin'],
  method: string,
  work: () => unknown,
): CallPlan {
  return {
    origin,
    method,
    keys: NO_KEYS,
    modes: undefined,
    configuration,
    given: {},
    settings: configuration.defaults,
    propagation: 'REQUIRED',
    lockTimeoutMs: Infinity,
    rules: STANDARD_RULES,
    signal: undefined,
    findTransaction: undefined,
    onBusy: undefined,
    work,
  };
}
