import { isIP } from 'node:net';
import { toPort } from '../../stores/clients/to-port';
import type { RedisSettings } from '../arguments';
import { ANSWER_MS } from './answers';
import type { Ask, RedisServer } from './redis-driver';
import type { ServerUrl } from './url';

interface Client {
  readonly status: string;
  readonly isCluster: boolean;
  readonly call: Ask;
  connect(): Promise<unknown>;
  disconnect(): void;
  on(event: 'error', listener: (error: Error) => void): unknown;
  zrangebyscore(key: string, min: string, max: string, withScores: 'WITHSCORES'): Promise<string[]>;
}

interface Driver {
  new (options: object): Client;
  Cluster: new (nodes: readonly object[], options: object) => Client & { nodes(role: 'master'): Client[] };
}

/** `driver` is the module of ioredis or iovalkey. */
export function ioredisServers(driver: unknown, { urls, cluster, keyPrefix }: RedisSettings): RedisServer[] {
  const Redis = driver as Driver;
  const once = { keyPrefix, lazyConnect: true };
  const [first] = urls;
  if (!cluster || !first) {
    return urls.map((url) => {
      const db = Number(url.path || url.parameters.get('db'));
      const options = { ...once, ...accessOf(url), host: url.host, port: url.port, db, retryStrategy: null };
      const client = new Redis(options);
      return serverOf(client, url, () => [client]);
    });
  }
  const options = {
    ...once,
    redisOptions: accessOf(first),
    clusterRetryStrategy: null,
    slotsRefreshTimeout: ANSWER_MS / 2,
    // A certificate is for the name, not for its address.
    dnsLookup: (name: string, found: (error: null, address: string) => void): void => found(null, name),
  };
  const nodes = urls.map(({ host, port }) => ({ host, port }));
  const client = new Redis.Cluster(nodes, options);
  return [serverOf(client, first, () => client.nodes('master'))];
}

function accessOf({ scheme, host, user, password, parameters }: ServerUrl): object {
  return {
    username: user || undefined,
    password: password || undefined,
    family: Number(parameters.get('family')),
    tls: scheme === 'rediss' ? { servername: isIP(host) ? undefined : host } : undefined,
  };
}

function serverOf(client: Client, url: ServerUrl, masters: () => Client[]): RedisServer {
  return {
    port: toPort('redisLocks', client),
    url,
    connect: () => connect(client),
    masters: () => masters().map((node): Ask => node.call.bind(node)),
    sortedSet: (key) => client.zrangebyscore(key, '-inf', '+inf', 'WITHSCORES'),
    close: () => client.status !== 'end' && client.disconnect(),
  };
}

async function connect(client: Client): Promise<void> {
  // connect() says only that the connection is closed, and succeeds even if the database's number is refused.
  let cause: unknown;
  const remember = (error: Error & { lastNodeError?: Error }): void => void (cause ??= error.lastNodeError ?? error);
  client.on('error', remember);
  await client.connect().catch(remember);
  if (cause && !(client.isCluster && client.status === 'ready')) throw cause;
}
