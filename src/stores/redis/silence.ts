import { setTimeout as sleep, setImmediate as nextTurn } from 'node:timers/promises';
import { MAX_TIMER_MS } from '../../support/clock';
import { ignore, start } from '../../support/promises';
import type { ClientConnection, RedisPort, SideConnection } from '../clients/port';
import { isReply } from '../clients/replies';

const PROBE_AGAIN_MS = 100;
const CHECK_MS = 1000;
/** Unlike PING, a script with a key goes to the master of that key, and waits while writes are paused. */
const PROBE = 'return 1';

interface Target {
  readonly port: RedisPort;
  /** A key that lives on the server. */
  readonly key: string;
  /** Its `host:port` in a Cluster. */
  readonly node: string;
  readonly timeoutMs: number;
}

/** A server that has missed a deadline. Probes it until it answers, so that no call has to. */
export class Silence {
  private readonly checks: NodeJS.Timeout;
  private nextProbe: NodeJS.Timeout | undefined;
  /** Tells a server that stalls from a connection that has died. */
  private second: SideConnection | undefined;
  private ended = false;

  constructor(
    private readonly target: Target,
    readonly error: Error,
    private readonly onEnd: () => void,
  ) {
    // A new connection needs time for its handshake.
    const everyMs = Math.min(Math.max(CHECK_MS, 2 * target.timeoutMs), MAX_TIMER_MS);
    this.checks = setInterval(() => void this.check().catch(ignore), everyMs).unref();
    this.probe();
  }

  end(): void {
    if (this.ended) return;
    this.ended = true;
    clearInterval(this.checks);
    clearTimeout(this.nextProbe);
    this.second?.close();
    this.onEnd();
  }

  private probe(): void {
    const { port, key } = this.target;
    start(() => port.commands.eval(PROBE, 1, key)).then(
      () => this.end(),
      (error: unknown) => {
        if (port.closed || isReply(error)) return this.end();
        clearTimeout(this.nextProbe);
        if (!this.ended) this.nextProbe = setTimeout(() => this.probe(), PROBE_AGAIN_MS).unref();
      },
    );
  }

  /** TCP takes minutes to give up on a dead peer, and a Cluster client hears of no failover from a frozen node. */
  private async check(): Promise<void> {
    const { port, node } = this.target;
    if (port.closed) return this.end();
    port.findFailover(node);
    const connection = port.connectionTo(node);
    if (!connection) return;
    // A client that is told not to resend may have dropped the probe without a word.
    if (connection.idle) return this.probe();
    // Finding a master through the sentinels can take several rounds.
    if (!this.second?.connecting) await this.replaceIfDead(connection);
  }

  /** A connection is dead if it stays silent while the server answers on another. A stall closes nothing. */
  private async replaceIfDead(connection: ClientConnection): Promise<void> {
    const { key, timeoutMs } = this.target;
    this.second?.close();
    this.second = connection.openSideConnection();
    await this.second.eval(PROBE, key).catch((error: unknown) => {
      if (!isReply(error, /^(MOVED|ASK) /)) throw error;
    });
    // A stall that has just ended answers both, and after a pause of the process timers fire first.
    await sleep(timeoutMs, undefined, { ref: false });
    await nextTurn();
    if (!this.ended) connection.replace();
  }
}
