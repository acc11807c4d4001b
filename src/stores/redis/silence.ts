import type { Redis } from 'ioredis';
import { MAX_TIMER_MS } from '../../support/clock';
import { isCluster, keyPrefixOf, type Ioredis } from './client';

const PROBE_AGAIN_MS = 100;
const RECONNECT_MS = 1000;

interface Target {
  readonly client: Ioredis;
  /** A key that lives on the server. */
  readonly key: string;
  /** Its `host:port` in a Cluster. */
  readonly node: string;
  readonly timeoutMs: number;
}

/** A server that has missed a deadline. Probes it until it answers, so that no call has to. */
export class Silence {
  private readonly reconnections: NodeJS.Timeout;
  private nextProbe: NodeJS.Timeout | undefined;
  private ended = false;

  constructor(
    private readonly target: Target,
    readonly error: Error,
    private readonly onEnd: () => void,
  ) {
    // A new connection needs time for its handshake.
    const everyMs = Math.min(Math.max(RECONNECT_MS, 2 * target.timeoutMs), MAX_TIMER_MS);
    this.reconnections = setInterval(() => this.reconnect(), everyMs).unref();
    this.probe();
  }

  end(): void {
    if (this.ended) return;
    this.ended = true;
    clearInterval(this.reconnections);
    clearTimeout(this.nextProbe);
    this.onEnd();
  }

  private probe(): void {
    const { client, key } = this.target;
    // Unlike PING, a script with a key goes to the master of that key.
    client.eval('return 1', 1, key).then(
      () => this.end(),
      (error: unknown) => {
        if (client.status === 'end' || (error instanceof Error && error.name === 'ReplyError')) return this.end();
        clearTimeout(this.nextProbe);
        if (!this.ended) this.nextProbe = setTimeout(() => this.probe(), PROBE_AGAIN_MS).unref();
      },
    );
  }

  /** TCP takes minutes to give up on a dead peer, and a Cluster client hears of no failover from a frozen node. */
  private reconnect(): void {
    const { client, node } = this.target;
    if (client.status === 'end') return this.end();
    if (isCluster(client) && client.status === 'ready') client.refreshSlotsCache();
    const connection = isCluster(client)
      ? client.nodes().find(({ options }) => `${options.host}:${options.port}` === node)
      : client;
    if (connection?.status === 'connect') connection.stream.destroy();
    if (connection?.status !== 'ready') return;
    // A client that is told not to resend may have dropped the probe without a word.
    if (connection.commandQueue.length === 0) this.probe();
    else if (carriesOnlyLocks(connection, keyPrefixOf(client))) connection.stream.destroy();
  }
}

/** The client resends what was unanswered, which the application's own commands may not bear. */
function carriesOnlyLocks(connection: Redis, keyPrefix: string): boolean {
  return connection.commandQueue.toArray().every(({ command }) => {
    const [key] = (command as unknown as { getKeys(): unknown[] }).getKeys();
    return String(key).startsWith(keyPrefix) && /^mutex(-waits)?:/.test(String(key).slice(keyPrefix.length));
  });
}
