// No export names a type of ioredis, so that the published declarations do not need it.
import type { Cluster, Redis } from 'ioredis';
import { ignore } from '../../support/promises';
import { slotOf } from '../redis/slots';
import { clusterAddress, sentinelAddress, serverAddress, type Endpoint } from './address';
import type { Args, ClientConnection, DefinedScript, PlainCommands, RedisPort, SideConnection } from './port';

const DISCONNECTED = new Set(['reconnecting', 'disconnecting', 'close', 'end']);

/** Also for iovalkey and ioredis-mock. */
export function ioredisPort(client: unknown): RedisPort {
  return new IoredisPort(client as Redis | Cluster);
}

class IoredisPort implements RedisPort {
  readonly commands: PlainCommands;
  readonly isCluster: boolean;
  private corked = false;

  constructor(private readonly client: Redis | Cluster) {
    this.commands = client;
    this.isCluster = isCluster(client);
  }

  get keyPrefix(): string {
    const { client } = this;
    return client.options.keyPrefix ?? (isCluster(client) ? client.options.redisOptions?.keyPrefix : undefined) ?? '';
  }

  get address(): string {
    const { client, keyPrefix } = this;
    if (isCluster(client)) return clusterAddress((Reflect.get(client, 'startupNodes') ?? []) as Endpoint[], keyPrefix);
    const { db, name, sentinels } = client.options;
    return sentinels ? sentinelAddress(name, db, keyPrefix) : serverAddress(client.options, db, keyPrefix);
  }

  get closed(): boolean {
    return this.client.status === 'end';
  }

  outage(): Error | undefined {
    const { status } = this.client;
    return DISCONNECTED.has(status) ? new Error(`The Redis client is not connected: ${status}.`) : undefined;
  }

  /** The client's own patience may be shorter than the store's. */
  gaveUp(error: unknown): error is Error {
    return error instanceof Error && /^(Command timed out|Too many Cluster redirections)/.test(error.message);
  }

  defineScript<T>(name: string, lua: string, numberOfKeys: number): DefinedScript<T> {
    const { client } = this;
    client.defineCommand(name, { lua, numberOfKeys });
    const defined = Reflect.get(client, name) as (...args: Args) => Promise<T>;
    return (keys, args) => defined.call(client, ...keys, ...args);
  }

  gather(): void {
    const { client } = this;
    if (this.corked || client.status !== 'ready' || isCluster(client)) return;
    const { stream } = client as Partial<Redis>;
    // ioredis-mock has none.
    if (!stream) return;
    this.corked = true;
    stream.cork();
    setImmediate(() => {
      this.corked = false;
      stream.uncork();
    });
  }

  nodeOf(key: string): string {
    const { client } = this;
    return isCluster(client) ? (client.slots[slotOf(this.keyPrefix + key)]?.[0] ?? '') : '';
  }

  findFailover(): void {
    const { client } = this;
    if (isCluster(client) && client.status === 'ready') client.refreshSlotsCache();
  }

  connectionTo(node: string): ClientConnection | undefined {
    const { client, keyPrefix } = this;
    const connection = isCluster(client)
      ? client.nodes().find(({ options }) => `${options.host}:${options.port}` === node)
      : client;
    if (connection?.status !== 'connect' && connection?.status !== 'ready') return undefined;
    const { stream } = connection;
    return {
      idle: connection.status === 'ready' && connection.commandQueue.length === 0,
      openSideConnection: () => openSideConnection(connection, keyPrefix),
      replace: () => connection.stream === stream && replaceConnection(connection, keyPrefix),
    };
  }

  openSideConnection(): SideConnection {
    const nodes = isCluster(this.client) ? this.client.nodes('master') : [this.client];
    const node = nodes[Math.floor(Math.random() * nodes.length)];
    if (!node) throw new Error('The Cluster client knows no node yet.');
    return openSideConnection(node, '');
  }
}

function isCluster(client: Redis | Cluster): client is Cluster {
  return client.isCluster;
}

function openSideConnection(original: Redis, keyPrefix: string): SideConnection {
  const connection = original.duplicate({
    keyPrefix,
    lazyConnect: false,
    enableOfflineQueue: true,
    enableReadyCheck: false,
    failoverDetector: false,
    retryStrategy: () => null,
    sentinelRetryStrategy: () => null,
    disconnectTimeout: 0,
  });
  // ioredis-mock has no stream.
  connection.on('error', ignore).on('connect', () => (connection as Partial<Redis>).stream?.unref());
  return {
    get connecting() {
      return connection.status === 'connecting';
    },
    eval: (lua, key) => connection.eval(lua, 1, key),
    subscribe: (channel, onMessage, onEnd) => {
      connection.on('end', onEnd).on('message', (_channel: string, message: string) => onMessage(message));
      return connection.subscribe(channel);
    },
    close: () => connection.disconnect(),
  };
}

function replaceConnection(connection: Redis, keyPrefix: string): void {
  const { status, options, stream } = connection;
  if (stream.destroyed || !(status === 'connect' || (status === 'ready' && carriesOnlyLocks(connection, keyPrefix)))) {
    return;
  }
  // The client's own strategy may give up, or end the process. It is for failures that the store has not caused.
  const { retryStrategy } = options;
  stream.prependOnceListener('close', () => (options.retryStrategy = () => 0));
  stream.once('close', () => (options.retryStrategy = retryStrategy));
  stream.destroy();
}

/** The client resends what was unanswered, which the application's own commands may not bear, and forgets a WATCH. */
function carriesOnlyLocks(connection: Redis, keyPrefix: string): boolean {
  if (connection.condition?.watching) return false;
  return connection.commandQueue.toArray().every(({ command }) => {
    const [key] = (command as unknown as { getKeys(): unknown[] }).getKeys();
    return String(key).startsWith(keyPrefix) && /^mutex(-waits|-permits)?:/.test(String(key).slice(keyPrefix.length));
  });
}
