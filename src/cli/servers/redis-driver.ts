import type { RedisPort } from '../../stores/clients/port';
import type { ServerUrl } from './url';

/** Sends one command as it is, with no `keyPrefix`. */
export type Ask = (command: string, ...args: string[]) => Promise<unknown>;

/** One server, or a whole Cluster, through whichever client the project has. */
export interface RedisServer {
  readonly port: RedisPort;
  readonly url: ServerUrl;
  /** Rejects with the first cause. */
  connect(): Promise<void>;
  masters(): Ask[];
  /** Members and scores, in turn. The key gets the `keyPrefix`. */
  sortedSet(key: string): Promise<string[]>;
  close(): void;
}
