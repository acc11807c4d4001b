import { setMaxListeners } from 'node:events';
import { isIP } from 'node:net';
import { nodeRedisPort } from '../../stores/clients/node-redis/recognize';
import { hasMethods } from '../../support/check-options';
import { ignore } from '../../support/promises';
import type { RedisSettings } from '../arguments';
import { ANSWER_MS } from './answers';
import type { Ask, RedisServer } from './redis-driver';
import type { ServerUrl } from './url';

interface Client {
  readonly masters?: readonly { readonly client?: Client }[];
  readonly isOpen: boolean;
  connect(): Promise<unknown>;
  destroy(): void;
  on(event: 'error', listener: (error: unknown) => void): unknown;
  sendCommand(args: string[]): Promise<unknown>;
  zRangeByScoreWithScores(key: string, min: string, max: string): Promise<{ value: string; score: number }[]>;
}

interface Driver {
  createClient(options: object): Client;
  createCluster(options: object): Client;
}

/** `driver` is the module of node-redis. */
export function nodeRedisServers(driver: object, { urls, cluster, keyPrefix = '' }: RedisSettings): RedisServer[] {
  // Older versions read these options differently, and some connect at once, to the default port.
  if (!hasMethods(driver, 'createSentinel'))
    throw new Error('The installed "redis" is too old. Run "npm install redis@6".');
  const redis = driver as Driver;
  const [first] = urls;
  const open = (url: ServerUrl, create: (access: ReturnType<typeof accessOf>) => Client): RedisServer => {
    // destroy() does not reach a socket that is still connecting.
    const abort = new AbortController();
    setMaxListeners(0, abort.signal);
    return serverOf(create(accessOf(url, abort.signal)), url, keyPrefix, abort);
  };
  if (cluster && first) {
    const rootNodes = urls.map(({ host, port }) => ({ socket: { host, port } }));
    return [open(first, (defaults) => redis.createCluster({ rootNodes, defaults }))];
  }
  return urls.map((url) => {
    const database = Number(url.path || url.parameters.get('db'));
    return open(url, ({ socket, ...access }) =>
      redis.createClient({ ...access, database, socket: { ...socket, host: url.host, port: url.port } }),
    );
  });
}

function accessOf({ scheme, host, user, password, parameters }: ServerUrl, signal: AbortSignal): { socket: object } {
  const tls = scheme === 'rediss' ? { tls: true, servername: isIP(host) ? undefined : host } : {};
  // The command's own deadline comes first.
  const limits = { connectTimeout: 2 * ANSWER_MS, reconnectStrategy: false, signal };
  const socket = { ...tls, ...limits, family: Number(parameters.get('family')) };
  const credentials = { username: user || undefined, password: password || undefined };
  return { ...credentials, socket };
}

function serverOf(client: Client, url: ServerUrl, keyPrefix: string, abort: AbortController): RedisServer {
  // Version 5 has no keyPrefix of its own.
  const port = nodeRedisPort('The command line', client, keyPrefix);
  if (!port) throw new Error('The installed package "redis" is not node-redis 5 or 6.');
  // A Cluster's connect() says only that no node is available.
  let cause: unknown;
  client.on('error', (error) => (cause ??= error));
  const askOf =
    (node: Client): Ask =>
    (...args) =>
      node.sendCommand(args);
  return {
    port,
    url,
    connect: () => client.connect().then(ignore, (error: unknown) => Promise.reject(cause ?? error)),
    masters: () => (client.masters?.flatMap((node) => node.client ?? []) ?? [client]).map(askOf),
    sortedSet: async (key) => {
      const members = await client.zRangeByScoreWithScores(keyPrefix + key, '-inf', '+inf');
      return members.flatMap(({ value, score }) => [value, String(score)]);
    },
    close: () => {
      if (client.isOpen) client.destroy();
      abort.abort();
    },
  };
}
