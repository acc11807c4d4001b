import type { RedisOptions } from 'ioredis';
import type * as NodeRedis from 'redis';
import { requirePinned } from './pinned';

export const NODE_REDIS = {
  'node-redis': () => require('redis'),
  'node-redis-5': () => requirePinned('node-redis-5')('redis'),
} satisfies Record<string, () => typeof NodeRedis>;

export type NodeRedisName = keyof typeof NODE_REDIS;

export const isNodeRedis = (name: string): name is NodeRedisName => Object.hasOwn(NODE_REDIS, name);

/** The client that stores get, here and in peers. */
export const REDIS_CLIENT = (process.env.REDIS_CLIENT || 'ioredis') as NodeRedisName | 'ioredis';
if (REDIS_CLIENT !== 'ioredis' && !isNodeRedis(REDIS_CLIENT)) {
  throw new Error(`REDIS_CLIENT must be ioredis, node-redis or node-redis-5, not "${REDIS_CLIENT}".`);
}

/** What only node-redis has, as plain data. */
export interface NodeRedisSettings {
  /** For `createClient`, `createSentinel` or `createCluster`. */
  options?: object;
  /** Maps every type of reply to something that the store does not expect, and puts commands ahead of the queue. */
  oddDefaults?: 'in the options' | 'in a view';
}

const TRANSLATED = ['db', 'username', 'password', 'protocol', 'enableOfflineQueue', 'retryStrategy'];

/** Whether the chosen client has all these options of ioredis, under any name. */
export function clientHas(options: RedisOptions): boolean {
  const has = (name: string) => TRANSLATED.includes(name) || (name === 'keyPrefix' && REDIS_CLIENT === 'node-redis');
  return REDIS_CLIENT === 'ioredis' || Object.keys(options).every(has);
}

type Node = { host: string; port: number };
export type Target = { url: string } | { server: Node } | { cluster: Node[] } | { sentinels: Node[]; name: string };

function create(redis: typeof NodeRedis, target: Target, given: RedisOptions, more: object) {
  const { db: database, username, password, keyPrefix, protocol: RESP } = given;
  const socket = { reconnectStrategy: given.retryStrategy as never };
  const node = { database, username, password, socket, disableOfflineQueue: given.enableOfflineQueue === false };
  const top = { keyPrefix, ...(RESP && { RESP }), ...more };
  if ('url' in target) return redis.createClient({ ...node, ...top, ...target });
  if ('server' in target) return redis.createClient({ ...node, ...top, socket: { ...socket, ...target.server } });
  if ('cluster' in target) {
    return redis.createCluster({ ...top, rootNodes: target.cluster.map((socket) => ({ socket })), defaults: node });
  }
  return redis.createSentinel({
    ...top,
    name: target.name,
    sentinelRootNodes: target.sentinels,
    nodeClientOptions: node,
  });
}

/** Starts to connect. `client` is for the store, and the rest is what the tests use of an ioredis client. */
export function openNodeRedis(
  library: NodeRedisName,
  target: Target,
  given: RedisOptions = {},
  { options, oddDefaults }: NodeRedisSettings = {},
) {
  const redis: typeof NodeRedis = NODE_REDIS[library]();
  const { BLOB_STRING, SIMPLE_STRING, NUMBER, MAP } = redis.RESP_TYPES;
  const typeMapping = { [BLOB_STRING]: Buffer, [SIMPLE_STRING]: Buffer, [NUMBER]: String, [MAP]: Map };
  const odd = { typeMapping, asap: true };
  const more = { ...options, ...(oddDefaults === 'in the options' && { commandOptions: odd }) };
  const client = create(redis, target, given, more) as NodeRedis.RedisClientType;
  let connected = false;
  client.on('error', () => {});
  client.connect().then(
    () => (connected = true),
    () => {},
  );
  return {
    client: oddDefaults === 'in a view' ? client.withCommandOptions(odd as never) : client,
    get status() {
      if (!client.isOpen) return 'end';
      return !connected ? 'connecting' : client.isReady === false ? 'reconnecting' : 'ready';
    },
    /** For one server. */
    call: (...args: (string | number)[]) => client.sendCommand(args.map(String)),
    stream: { unref: () => client.unref() },
    disconnect: () => void (client.isOpen && client.destroy()),
  };
}
