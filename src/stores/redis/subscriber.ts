import { ignore } from '../../support/promises';
import type { RedisPort, SideConnection } from '../clients/port';

const IDLE_MS = 1000;
const RECONNECT_MS = 250;
const MAX_MISSED = 3;

/** The connection on which grants arrive, open only while calls wait. Waiters also poll, so it may fail freely. */
export class Subscriber {
  private connection: SideConnection | undefined;
  private subscribed: SideConnection | undefined;
  private missed = 0;
  private openedAt = -Infinity;
  private idleTimer: NodeJS.Timeout | undefined;

  constructor(
    private readonly port: RedisPort,
    private readonly channel: string,
    private readonly onMessage: (message: string) => void,
    private readonly onSubscribed: () => void,
  ) {}

  /** Whether messages arrive, as far as can be told. */
  get listening(): boolean {
    return this.connection !== undefined && this.connection === this.subscribed;
  }

  needed(): void {
    clearTimeout(this.idleTimer);
    if (this.connection || performance.now() - this.openedAt < RECONNECT_MS) return;
    this.open().then(this.onSubscribed, ignore);
  }

  /** A grant was found by polling. Once is a race; a run of them is a connection that has died without knowing. */
  missedMessage(): void {
    this.missed += 1;
    if (this.missed >= MAX_MISSED) this.close();
  }

  idle(): void {
    clearTimeout(this.idleTimer);
    if (this.connection) this.idleTimer = setTimeout(() => this.close(), IDLE_MS).unref();
  }

  close(): void {
    clearTimeout(this.idleTimer);
    this.connection?.close();
    this.connection = undefined;
    this.openedAt = -Infinity;
    this.missed = 0;
  }

  private async open(): Promise<void> {
    // A Cluster passes every message to every node.
    const connection = this.port.openSideConnection();
    this.connection = connection;
    this.openedAt = performance.now();
    const onMessage = (message: string): void => {
      this.missed = 0;
      this.onMessage(message);
    };
    await connection.subscribe(this.channel, onMessage, () => {
      if (this.connection === connection) this.connection = undefined;
    });
    this.subscribed = connection;
  }
}
