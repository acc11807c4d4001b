import { Timer } from '../../support/clock';
import { ignore, start } from '../../support/promises';
import type { RedisPort } from '../clients/port';
import { isReply } from '../clients/replies';
import { Silence } from './silence';

const RESEND_MS = 100;

/**
 * Gives every command a deadline, whatever the client's retry settings, and fails fast while Redis is away.
 * The `key` of a command tells which node of a Cluster it goes to: one silent node says nothing of the others.
 */
export class Link {
  private readonly silences = new Map<string, Silence>();

  constructor(
    readonly port: RedisPort,
    readonly timeoutMs: number,
  ) {}

  /** Why no command on the key would be answered now, if that is known. */
  outage(key: string): Error | undefined {
    const { port, silences } = this;
    return port.outage() ?? (silences.size > 0 ? silences.get(port.nodeOf(key))?.error : undefined);
  }

  /** A command that misses its deadline may still be carried out. Its answer then goes to `onLate`. */
  send<T>(key: string, command: () => Promise<T>, onLate?: (answer: T) => void): Promise<T> {
    const outage = this.outage(key);
    return outage ? Promise.reject(outage) : this.withDeadline(key, start(command), onLate);
  }

  /** For giving something back. It is left with the client during an outage, and repeated while it fails. */
  sendSoonOrLater<T>(key: string, command: () => Promise<T>, worthMs: number): Promise<T> {
    const outage = this.outage(key);
    const until = performance.now() + worthMs;
    const repeat = (): void => {
      if (this.port.closed || performance.now() > until) return;
      setTimeout(() => void start(command).catch(repeat), RESEND_MS).unref();
    };
    const answer = start(command);
    if (!outage) return this.withDeadline(key, answer, ignore, repeat);
    answer.catch(repeat);
    return Promise.reject(outage);
  }

  close(): void {
    for (const silence of this.silences.values()) silence.end();
  }

  /** `onFailed` hears of a failure whenever it comes. */
  private withDeadline<T>(
    key: string,
    answer: Promise<T>,
    onLate: (answer: T) => void = ignore,
    onFailed = ignore,
  ): Promise<T> {
    return new Promise((resolve, reject) => {
      let state: 'waiting' | 'answered' | 'late' = 'waiting';
      const expire = (): void => {
        if (state !== 'waiting') return;
        state = 'late';
        reject(this.fellSilent(key, new Error(`Redis did not answer within ${this.timeoutMs} ms.`)));
      };
      // After a pause of the process timers fire first, with the answer waiting in the socket.
      const timer = new Timer(this.timeoutMs, () => setImmediate(expire));
      answer.then(
        (value) => {
          if (state === 'late') return onLate(value);
          state = 'answered';
          timer.clear();
          resolve(value);
        },
        (error: unknown) => {
          onFailed();
          if (state === 'late') return;
          state = 'answered';
          timer.clear();
          reject(this.port.gaveUp(error) ? this.fellSilent(key, error) : withAdvice(error));
        },
      );
    });
  }

  private fellSilent(key: string, error: Error): Error {
    const node = this.port.nodeOf(key);
    if (!this.silences.has(node)) {
      const target = { port: this.port, key, node, timeoutMs: this.timeoutMs };
      this.silences.set(node, new Silence(target, error, () => this.silences.delete(node)));
    }
    return error;
  }
}

/** A Cluster client follows a redirection by itself. */
function withAdvice(error: unknown): unknown {
  if (!isReply(error, /^MOVED /)) return error;
  const message =
    `This Redis is one node of a Cluster (${error.message}). ` +
    `Connect with new Cluster([{ host, port }]), or with node-redis's createCluster().`;
  return new Error(message, { cause: error });
}
