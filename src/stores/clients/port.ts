export type Args = readonly (string | number)[];

/** The plain commands, in the shape that ioredis gives them and redis-semaphore expects. They add the `keyPrefix`. */
export interface PlainCommands {
  set(key: string, value: string, px: 'PX', ms: number, nx: 'NX'): Promise<'OK' | null>;
  get(key: string): Promise<string | null>;
  hdel(key: string, field: string): Promise<unknown>;
  hgetall(key: string): Promise<Record<string, string>>;
  eval(lua: string, numberOfKeys: number, ...keysAndArgs: Args): Promise<unknown>;
  evalsha(sha: string, numberOfKeys: number, ...keysAndArgs: Args): Promise<unknown>;
}

export type DefinedScript<T> = (keys: readonly string[], args: Args) => Promise<T>;

/**
 * All that the stores need of the application's client. Commands go to masters in the order in which they were given,
 * and never to a cache. They have no deadline here: `Link` adds it.
 */
export interface RedisPort {
  readonly commands: PlainCommands;
  readonly isCluster: boolean;
  readonly keyPrefix: string;
  /** Equal for clients that see the same keys, as far as their options tell. */
  readonly address: string;
  /** Whether the client has stopped trying to connect. */
  readonly closed: boolean;
  /** Why no command would be answered now, if the client knows. */
  outage(): Error | undefined;
  /** Whether a command's error says that the next one to that server would fare no better. */
  gaveUp(error: unknown): error is Error;
  /** Unlike a fallback from EVALSHA, these scripts keep their order on a server that has just restarted. */
  defineScript<T>(name: string, lua: string, numberOfKeys: number): DefinedScript<T>;
  /** Sends the commands of this turn of the event loop in one write. */
  gather(): void;
  /** The key's `host:port` in a Cluster that knows its slots, and empty otherwise. */
  nodeOf(key: string): string;
  /** Has the client look for a master that has taken over from a silent node. */
  findFailover(node: string): void;
  /** The client's connection to a node, if it has one that could be dead. */
  connectionTo(node: string): ClientConnection | undefined;
  /** Connects to any master. Throws if none is known. */
  openSideConnection(): SideConnection;
}

/** One socket of the application's client. */
export interface ClientConnection {
  /** Whether it is known to wait for no answer. */
  readonly idle: boolean;
  openSideConnection(): SideConnection;
  /** Makes the client connect again, unless it has done so already, or that could harm the application's commands. */
  replace(): void;
}

/** A connection of the store's own. It does not reconnect, emit errors, or keep the process alive. */
export interface SideConnection {
  readonly connecting: boolean;
  eval(lua: string, key: string): Promise<unknown>;
  subscribe(channel: string, onMessage: (message: string) => void, onEnd: () => void): Promise<unknown>;
  close(): void;
}
