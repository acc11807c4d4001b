// Everything here is a format: releases that run side by side must agree on it. See docs/format.md.
import { randomBytes } from 'node:crypto';
import { hostname } from 'node:os';
import type { LeaseRequest } from '../../contracts/lock-store';
import type { LockHolder } from '../../errors';
import { slotOf, tagFor } from './slots';

/** How long a lease that was handed to another process stands before that process has renewed it. */
export const GRANT_MS = 600;
/** How long a process's tickets count after it has last shown itself. */
export const ALIVE_MS = 600;
/** How long a queue outlives its last waiter. */
export const QUEUE_MS = 3000;
/** How long deadlock notes outlive their last update. */
export const NOTE_MS = 1000;
/** How often a waiting process shows itself, and looks at the lease. */
export const POLL_MS = 100;
/** A holder from another library sends no message when it leaves. */
export const FOREIGN_POLL_MS = 15;
export const CHANNEL_PREFIX = 'mutex-grant:';

const hostAndPid = `${JSON.stringify(hostname())},${process.pid}`;

export function newProcessId(): string {
  return randomBytes(9).toString('base64url');
}

export function leaseKey(name: string): string {
  return `mutex:${name}`;
}

export type ScriptKeys = readonly [lease: string, queue: string, alive: string];

/**
 * The keys of one lock. In a Cluster a tag puts the queue in the slot of the lease, whatever braces the name has.
 * `clusterPrefix` is the client's keyPrefix there.
 */
export function scriptKeys(name: string, clusterPrefix: string | undefined): ScriptKeys {
  const lease = leaseKey(name);
  const tag = clusterPrefix === undefined ? '' : `{${tagFor(slotOf(clusterPrefix + lease))}}`;
  return [lease, `mutex-queue:${tag}${name}`, `mutex-alive:${tag}${name}`];
}

export function waitsKey(name: string): string {
  return `mutex-waits:${name}`;
}

export function ticketText(processId: string, serial: number, { leaseMs, method }: LeaseRequest): string {
  return `${processId}:${String(serial).padStart(12, '0')}:${leaseMs}|[${hostAndPid},${JSON.stringify(method)}]`;
}

export function leaseMsOf(ticket: string): number {
  return Number.parseInt(ticket.slice(ticket.lastIndexOf(':', ticket.indexOf('|')) + 1));
}

export function leaseValue(ticket: string, grantedAt: number): string {
  return `${ticket}@${grantedAt}`;
}

export function ticketOf(value: string): string {
  return value.slice(0, value.lastIndexOf('@'));
}

/** Undefined for a value that another library wrote. */
export function holderOf(value: string): LockHolder | undefined {
  const [, who, since] = /^[^:]+:\d+:\d+\|(\[.*\])@(\d+)$/s.exec(value) ?? [];
  if (!who) return undefined;
  try {
    const [holderHost, pid, method] = JSON.parse(who) as [string, number, string];
    return { host: holderHost, pid, method, heldMs: Math.max(0, Date.now() - Number(since)) };
  } catch {
    return undefined;
  }
}
