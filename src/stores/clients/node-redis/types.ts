// The few members of node-redis 5 and 6 that are used. Those with an underscore are in its declarations too.
import type { Endpoint } from '../address';

export interface ClientOptions {
  readonly url?: string;
  readonly socket?: Endpoint;
  readonly database?: number;
}

/** What `createClient` gives, and what a Sentinel or Cluster client has for each server. */
export interface Client {
  /** The client itself, where this is a view of it such as `withTypeMapping` gives. */
  readonly _self: Client;
  readonly options?: ClientOptions;
  readonly isOpen: boolean;
  readonly isReady: boolean;
  readonly isWatching: boolean;
  readonly isPubSubActive: boolean;
  /** How many connections it has made. From 5.1. */
  readonly socketEpoch?: number;
  _getQueue?(): { readonly pendingCount?: number };
  sendCommand(args: string[], options: object): Promise<unknown>;
  subscribe(channel: string, listener: (message: string) => void): Promise<unknown>;
  duplicate(overrides: object): Client;
  connect(): Promise<unknown>;
  destroy(): void;
  unref(): void;
  on(event: string, listener: () => void): unknown;
}

export interface Sentinel {
  readonly isOpen: boolean;
  /** Calls back with the master's client, once that is connected. */
  _execute<T>(isReadonly: false, work: (master: Client) => Promise<T>): Promise<T>;
}

export interface ClusterNode {
  readonly address: string;
  readonly client?: Client;
}

export interface Cluster {
  readonly isOpen: boolean;
  readonly slots: readonly ({ readonly master: ClusterNode } | undefined)[];
  readonly masters: readonly ClusterNode[];
  readonly _options: { readonly rootNodes: readonly ClientOptions[] };
  readonly _slots: { rediscover(startWith: Pick<Client, 'options'>): Promise<unknown> };
  sendCommand(firstKey: string, isReadonly: false, args: string[], options: object): Promise<unknown>;
}
