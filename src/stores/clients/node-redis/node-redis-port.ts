import { createHash } from 'node:crypto';
import { ignore, start } from '../../../support/promises';
import type { Args, ClientConnection, DefinedScript, PlainCommands, RedisPort, SideConnection } from '../port';
import { isReply } from '../replies';
import type { Route } from './route';
import { openSideConnection } from './side-connection';
import type { Client } from './types';

/** For each client, how many commands of any store wait on it. The rest of its queue is the application's. */
const underWay = new WeakMap<Client, number>();

/** Everything goes through `sendCommand`, which adds no `keyPrefix`, uses no cache and reshapes no reply. */
export class NodeRedisPort implements RedisPort {
  readonly isCluster: boolean;
  readonly commands: PlainCommands = {
    set: (key, ...args) => this.send(['SET'], [key], args),
    get: (key) => this.send(['GET'], [key], []),
    hdel: (key, field) => this.send(['HDEL'], [key], [field]),
    hgetall: (key) => this.send<Record<string, string> | string[]>(['HGETALL'], [key], []).then(toRecord),
    eval: (lua, keys, ...args) => this.send(['EVAL', lua, `${keys}`], args.slice(0, keys), args.slice(keys)),
    evalsha: (sha, keys, ...args) => this.send(['EVALSHA', sha, `${keys}`], args.slice(0, keys), args.slice(keys)),
  };

  constructor(
    private readonly route: Route,
    readonly keyPrefix: string,
  ) {
    this.isCluster = route.kind === 'cluster';
  }

  get address(): string {
    return this.route.address(this.keyPrefix);
  }

  get closed(): boolean {
    return !this.route.isOpen;
  }

  outage(): Error | undefined {
    if (this.closed) return new Error('The Redis client is not connected: it is closed, or connect() was not called.');
    return this.route.connected ? undefined : new Error('The Redis client is not connected: reconnecting.');
  }

  /** A client for one server reports a lost connection through `outage`. The others may have to find a new master. */
  gaveUp(error: unknown): error is Error {
    return this.route.kind !== 'server' && error instanceof Error && !isReply(error);
  }

  /** Each connection gets the script in full once, since its server may have restarted. */
  defineScript<T>(_name: string, lua: string, numberOfKeys: number): DefinedScript<T> {
    const inFull = ['EVAL', lua, `${numberOfKeys}`];
    const byHash = ['EVALSHA', createHash('sha1').update(lua).digest('hex'), `${numberOfKeys}`];
    const loadedIn = new WeakMap<Client, number>();
    return (keys, args) => {
      const client = this.route.clientOf(this.keyPrefix + keys[0]);
      const epoch = client?.isReady ? client.socketEpoch : undefined;
      if (!client || epoch === undefined) return this.send(inFull, keys, args);
      if (loadedIn.get(client) !== epoch) {
        loadedIn.set(client, epoch);
        return this.send(inFull, keys, args);
      }
      return this.send<T>(byHash, keys, args).catch((error: unknown) => {
        // On a new connection, a second try would land behind later commands. It fails like any that was under way.
        if (!isReply(error, /^NOSCRIPT /) || !client.isReady || client.socketEpoch !== epoch) throw error;
        return this.send(inFull, keys, args);
      });
    };
  }

  /** The client does so by itself. */
  gather(): void {}

  nodeOf(key: string): string {
    return this.route.nodeOf(this.keyPrefix + key);
  }

  findFailover(node: string): void {
    this.route.findFailover(node);
  }

  connectionTo(node: string): ClientConnection | undefined {
    const client = this.route.masters().get(node);
    if (!client?.isReady) return undefined;
    const epoch = client.socketEpoch;
    return {
      // The client rejects every command that it drops.
      idle: false,
      openSideConnection: () => openSideConnection(client, this.keyPrefix),
      replace: () => {
        if (!client.isOpen || !client.isReady || client.socketEpoch !== epoch || !carriesOnlyLocks(client)) return;
        client.destroy();
        client.connect().catch(ignore);
      },
    };
  }

  openSideConnection(): SideConnection {
    const masters = [...this.route.masters().values()];
    const master = masters[Math.floor(Math.random() * masters.length)];
    if (!master) throw new Error('The client knows no master yet.');
    return openSideConnection(master, '');
  }

  private send<T>(command: readonly string[], keys: Args, args: Args): Promise<T> {
    const fullKeys = keys.map((key) => this.keyPrefix + key);
    const [first = ''] = fullKeys;
    const client = this.route.clientOf(first);
    const answer = start(() => this.route.send(first, [...command, ...fullKeys, ...args.map(String)]));
    if (client) countUntil(answer, client._self);
    return answer as Promise<T>;
  }
}

function countUntil(answer: Promise<unknown>, client: Client): void {
  const add = (change: number): unknown => underWay.set(client, (underWay.get(client) ?? 0) + change);
  const settled = (): unknown => add(-1);
  add(1);
  answer.then(settled, settled);
}

/** Closing a connection fails the commands that wait on it, and ends a WATCH. Early releases of 5 show no count. */
function carriesOnlyLocks(client: Client): boolean {
  const pending = client._getQueue?.().pendingCount ?? Infinity;
  return !client.isWatching && !client.isPubSubActive && pending <= (underWay.get(client._self) ?? 0);
}

/** RESP2 gives a hash as a list of fields and values. */
function toRecord(hash: Record<string, string> | string[]): Record<string, string> {
  if (!Array.isArray(hash)) return { ...hash };
  return Object.fromEntries(hash.flatMap((field, index) => (index % 2 === 0 ? [[field, hash[index + 1] ?? '']] : [])));
}
