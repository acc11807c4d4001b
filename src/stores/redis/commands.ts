import { Mutex } from 'redis-semaphore';
import { ignore } from '../../support/promises';
import type { PlainCommands } from '../clients/port';
import { leaseKey, newProcessId, revokedValue } from './layout';
import type { Link } from './link';
import { ScriptRunner, type Script } from './script-runner';
import { JOIN } from './scripts/join';
import { LEAVE } from './scripts/leave';

/** A client with `stringNumbers` gives the numbers as text. */
export type JoinReply = [value: string, granted: number | string, place: string, missing: number | string];

export type Renewal = 'renewed' | 'gone' | 'revoked';

export function grantedTooLate(leaseMs: number): Error {
  return new Error(`The lease of ${leaseMs} ms had run out when the answer from Redis was read. Raise leaseMs.`);
}

/** What one store sends to one Redis. A `name` is a key with the store's prefix. */
export class Commands {
  readonly processId = newProcessId();
  readonly scripts: ScriptRunner;
  private readonly client: PlainCommands;
  private readonly joinScript: Script<JoinReply>;
  private readonly leaveScript: Script<string>;

  constructor(readonly link: Link) {
    this.client = link.port.commands;
    this.scripts = new ScriptRunner(link);
    this.joinScript = this.scripts.define('lockedTransactionalJoin1', JOIN);
    this.leaveScript = this.scripts.define('lockedTransactionalLeave1', LEAVE);
  }

  reachable(name: string): boolean {
    return !this.link.outage(leaseKey(name));
  }

  /** Gives nothing if the key is taken. `onLate` hears of an answer that comes after the deadline. */
  take(name: string, value: string, leaseMs: number, onLate?: () => void): Promise<unknown> {
    const key = leaseKey(name);
    // What a Mutex sends, without the timer that it waits for after a refusal.
    return this.link.send(key, () => this.client.set(key, value, 'PX', leaseMs, 'NX'), onLate);
  }

  renew(name: string, value: string, leaseMs: number): Promise<boolean> {
    return this.link.send(leaseKey(name), () => this.mutex(name, value, leaseMs).tryAcquire());
  }

  /** Only a renewal that has failed asks why. */
  renewOrExplain(name: string, value: string, ms: number): Promise<Renewal> {
    const explain = async (): Promise<Renewal> =>
      (await this.peek(name).catch(ignore)) === revokedValue(value) ? 'revoked' : 'gone';
    return this.renew(name, value, ms).then((renewed) => (renewed ? 'renewed' : explain()));
  }

  async peek(name: string): Promise<string> {
    const key = leaseKey(name);
    return (await this.link.send(key, () => this.client.get(key))) ?? '';
  }

  join(name: string, ticketsAndPlaces: readonly string[], onLate: (value: string) => void): Promise<JoinReply> {
    const command = (): Promise<JoinReply> => this.joinScript(name, [this.processId, ...ticketsAndPlaces]);
    return this.link.send(leaseKey(name), command, ([value]) => onLate(value));
  }

  leave(name: string, ticket: string, leaseMs: number): Promise<string> {
    const command = (): Promise<string> => this.leaveScript(name, [this.processId, ticket]);
    return this.link.sendSoonOrLater(leaseKey(name), command, leaseMs);
  }

  // Its own renewal timer throws when Redis is down.
  private mutex(name: string, identifier: string, lockTimeout: number): Mutex {
    // It is typed for ioredis, and renews through `evalsha` and `eval` alone.
    const client = this.client as unknown as ConstructorParameters<typeof Mutex>[0];
    return new Mutex(client, name, { identifier, lockTimeout, refreshInterval: 0, acquiredExternally: true });
  }
}
