import { channel } from 'node:diagnostics_channel';
import type { KeyMode } from './contracts/options';
import type { WaitTimes } from './errors';
import { ignore, isThenable } from './support/promises';

/** What sets each kind of event apart. Durations are in milliseconds. */
export type EventDetails =
  | { type: 'waited'; durationMs: number; waited: WaitTimes }
  | { type: 'acquired'; durationMs: number }
  | { type: 'released'; durationMs: number }
  | { type: 'longHold'; durationMs: number; advice?: string }
  | { type: 'timedOut'; durationMs: number; error: Error }
  | { type: 'acquireFailed'; durationMs: number; error: unknown }
  | { type: 'lost'; durationMs: number; error: Error }
  | { type: 'releaseFailed'; error: unknown }
  | { type: 'storeBypassed'; error: unknown }
  | { type: 'committed'; durationMs: number }
  | { type: 'rolledBack'; durationMs: number; error: unknown }
  | { type: 'commitUnknown'; durationMs: number; error: unknown }
  | { type: 'replayed' }
  | { type: 'retried'; attempt: number; delayMs: number; error: unknown }
  | { type: 'hookFailed'; error: unknown };

/** Something that happened to a call. It goes to `onEvent` and to the `locked-transactional` diagnostics channel. */
export type LockEvent = EventDetails & {
  /** The name of the configuration. */
  database: string;
  /** `Class.method`, or the name of the function that was passed. */
  method: string;
  keys: readonly string[];
  /** How each of the keys is held. Absent if all are exclusive. */
  modes?: readonly KeyMode[];
  /** With its namespace. It is locked too, and is not among the keys. */
  idempotencyKey?: string;
  /** The same for every event of one call, and unique in the process. */
  callId: number;
};

/** Receives events. What it throws or rejects with becomes a process warning. */
export type LockEventListener = (event: LockEvent) => unknown;

const diagnostics = channel('locked-transactional');

export function isHeard(listener: LockEventListener | undefined): boolean {
  return listener !== undefined || diagnostics.hasSubscribers;
}

export function publish(listener: LockEventListener | undefined, event: LockEvent): void {
  if (diagnostics.hasSubscribers) diagnostics.publish(event);
  if (!listener) {
    if (event.type === 'hookFailed') warn(`A transaction hook of ${event.method} failed`, event.error);
    return;
  }
  const complain = (error: unknown): void => warn('The onEvent listener failed', error);
  try {
    const result = listener(event);
    if (isThenable(result)) result.then(ignore, complain);
  } catch (error) {
    complain(error);
  }
}

export function warn(what: string, cause?: unknown): void {
  const reason: unknown = cause instanceof Error ? cause.message : undefined;
  const warning = new Error(typeof reason === 'string' ? `${what}: ${reason}` : what, { cause });
  warning.name = 'LockedTransactionalWarning';
  process.emitWarning(warning);
}
