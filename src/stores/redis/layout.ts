// Everything here is a format: releases that run side by side must agree on it. See docs/format.md.
import { randomBytes } from 'node:crypto';
import { hostname } from 'node:os';
import type { LeaseRequest } from '../../contracts/lock-store';
import type { LockHolder } from '../../errors';
import { hashTagOf, slotOf, tagFor } from './slots';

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
/** The same for a process that waits for many keys, and relies on the messages. Twice within ALIVE_MS. */
export const HEARTBEAT_MS = 250;
/** A holder from another library sends no message when it leaves. */
export const FOREIGN_POLL_MS = 15;
export const CHANNEL_PREFIX = 'mutex-grant:';
/** Begins the lease that sharers hold together. To a release that knows no sharers, it is one more holder's. */
export const JOINT_LEASE = 'shared:000000000000:0|';

const hostAndPid = `${JSON.stringify(hostname())},${process.pid}`;

export function newProcessId(): string {
  return randomBytes(9).toString('base64url');
}

/** What the names of a lock's keys begin with, or those of a semaphore's. */
export type Family = 'mutex' | 'mutex-permits';

export function leaseKey(name: string, family: Family = 'mutex'): string {
  return `${family}:${name}`;
}

/**
 * The lease, the queue and the heartbeats of one lock, and with a family its sharers. In a Cluster a tag puts them in the
 * slot of the lease, whatever braces the name has. `clusterPrefix` is the client's keyPrefix there.
 */
export function scriptKeys(name: string, clusterPrefix: string | undefined, family?: Family): string[] {
  const lease = leaseKey(name, family);
  const tag = clusterPrefix === undefined ? '' : `{${tagFor(slotOf(clusterPrefix + lease))}}`;
  const keys = [lease, `${family ?? 'mutex'}-queue:${tag}${name}`, `${family ?? 'mutex'}-alive:${tag}${name}`];
  // Every client must find the same sharers, and a plain one never adds a tag to a name that has its own.
  if (family)
    keys.push(`${family}-sharers:${hashTagOf((clusterPrefix ?? '') + lease) === undefined ? tag : ''}${name}`);
  return keys;
}

export function waitsKey(name: string): string {
  return `mutex-waits:${name}`;
}

let lastMethod = { name: '', json: '""' };

/** `limit`: how many may hold the key together, or 0 for any number. An exclusive ticket has none. */
export function ticketText(
  processId: string,
  serial: number,
  { leaseMs, method, guarded }: LeaseRequest,
  limit?: number,
): string {
  if (method !== lastMethod.name) lastMethod = { name: method, json: JSON.stringify(method) };
  const who = `${hostAndPid},${lastMethod.json}${guarded ? ',"guarded"' : ''}${limit === undefined ? '' : `,${limit}`}`;
  return `${processId}:${String(serial).padStart(12, '0')}:${leaseMs}|[${who}]`;
}

/** A quote in a method's name is escaped, so no name can pass for the mark. */
export function isGuarded(value: string): boolean {
  return /",\d+,"(?:[^"\\]|\\.)*","guarded"(,\d+)?\]@\d+$/.test(value);
}

export function leaseMsOf(ticket: string): number {
  return Number.parseInt(ticket.slice(ticket.lastIndexOf(':', ticket.indexOf('|')) + 1));
}

export function leaseValue(ticket: string, grantedAt: number): string {
  return `${ticket}@${grantedAt}`;
}

/** Its holder can no longer renew it, and can still release it. */
export function revokedValue(value: string): string {
  return value.replace(/@0?(\d+)$/, '@0$1');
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
