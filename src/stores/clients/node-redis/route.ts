import type { Client } from './types';

/** How commands reach their master: on one server, through Sentinel or in a Cluster. A `key` has the `keyPrefix`. */
export interface Route {
  readonly kind: 'server' | 'sentinel' | 'cluster';
  readonly isOpen: boolean;
  /** False if the client knows that it has no connection for any key. */
  readonly connected: boolean;
  address(keyPrefix: string): string;
  send(key: string, args: string[]): Promise<unknown>;
  /** The client that would carry a command on the key now. */
  clientOf(key: string): Client | undefined;
  nodeOf(key: string): string;
  /** By `nodeOf`, the masters that have a client. */
  masters(): ReadonlyMap<string, Client>;
  findFailover(node: string): void;
}

/**
 * Overrides the application's defaults: replies are plain strings, commands keep their order, and a release waits for
 * the client to reconnect. A new object each time, since a Cluster client writes to it.
 */
export function commandOptions(): object {
  return { typeMapping: undefined, asap: false, timeout: undefined, abortSignal: undefined, chainId: undefined };
}
