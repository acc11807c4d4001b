import { isUtf8 } from 'node:buffer';
import { hasMethods } from '../../../support/check-options';
import type { RedisPort } from '../port';
import { ClusterRoute } from './cluster-route';
import { NodeRedisPort } from './node-redis-port';
import type { Route } from './route';
import { SentinelRoute } from './sentinel-route';
import { ServerRoute } from './server-route';
import type { Client, Cluster, Sentinel } from './types';

interface Candidate {
  readonly _self?: object;
  readonly _slots?: unknown;
  /** Only in the versions that apply the option. */
  readonly _keyPrefix?: string | Buffer;
}

/** Stores on one Sentinel client must have one address, which is its route's. */
const sentinelRoutes = new WeakMap<object, Route>();

/** Undefined if it is nothing of node-redis's. Throws for those of its clients that cannot carry locks. */
export function nodeRedisPort(owner: string, client: unknown, keyPrefix?: string): RedisPort | undefined {
  if (!hasMethods(client, 'sendCommand')) return undefined;
  const route = routeOf(owner, client as Candidate);
  return route && new NodeRedisPort(route, keyPrefix ?? keyPrefixOf(owner, client as Candidate));
}

function routeOf(owner: string, client: Candidate): Route | undefined {
  const has = (...methods: string[]): boolean => hasMethods(client, ...methods);
  const refuse = (what: string, cure: string): never => {
    throw new TypeError(`${owner} does not take ${what}. ${cure}.`);
  };
  if (!has('connect')) {
    if (has('release', 'withTypeMapping'))
      refuse('a lease of a Sentinel client', 'Pass the result of createSentinel()');
    return has('hGetAll') ? refuse("node-redis's legacy() wrapper", 'Pass the client that it wraps') : undefined;
  }
  if (!has('withTypeMapping')) {
    return 'isOpen' in client ? refuse('a client of node-redis 4', 'Upgrade to 5 or 6, or use ioredis') : undefined;
  }
  if ('totalClients' in client) {
    refuse('a pool of node-redis, whose connections keep no order between commands', 'Pass a createClient() client');
  }
  if (has('getMasterNode', '_execute')) return sentinelRoute(client._self ?? client);
  if (!('masters' in client)) return has('duplicate') ? new ServerRoute(client as Client) : undefined;
  if (!client._slots) refuse('a Cluster client of node-redis before 5.5', 'Upgrade node-redis');
  return new ClusterRoute(client as Cluster);
}

function sentinelRoute(sentinel: object): Route {
  const route = sentinelRoutes.get(sentinel) ?? new SentinelRoute(sentinel as Sentinel);
  sentinelRoutes.set(sentinel, route);
  return route;
}

function keyPrefixOf(owner: string, { _keyPrefix: keyPrefix = '' }: Candidate): string {
  if (typeof keyPrefix === 'string' || isUtf8(keyPrefix)) return keyPrefix.toString();
  throw new TypeError(`${owner}: the client's keyPrefix is not UTF-8. Give it a string.`);
}
