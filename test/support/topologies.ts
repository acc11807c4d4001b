import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import Redis, { type Cluster, type RedisOptions } from 'ioredis';
import { configure, type Config, type LockEvent } from 'locked-transactional';
import { redisLocks, redlock, type RedisLocksOptions } from 'locked-transactional/redis';
import { isNodeRedis, openNodeRedis, REDIS_CLIENT, type NodeRedisName, type NodeRedisSettings } from './node-redis';
import { requirePinned } from './pinned';
import { findProgram, freePort, startDaemon, startOwnServer, type OwnServer } from './servers';
import { redisAnswers, waitUntil } from './servers/probes';
import { REDIS_SETTINGS } from './servers/recipes';

export const LIBRARIES = {
  ioredis: () => require('ioredis'),
  'ioredis 5.0.0': () => requirePinned('ioredis-5.0')('ioredis'),
  'ioredis-mock': () => requirePinned('ioredis-mock')('ioredis-mock'),
  iovalkey: () => require('iovalkey'),
} satisfies Record<string, () => typeof Redis>;

/** Plain data, so that another process can open the same store. */
export interface StoreSpec {
  kind: 'server' | 'sentinel' | 'cluster' | 'redlock';
  /** For Sentinel, the sentinels' ports. */
  ports: number[];
  /** REDIS_CLIENT by default. */
  library?: keyof typeof LIBRARIES | NodeRedisName;
  /** node-redis gets those that it has, under its own names. */
  client?: RedisOptions;
  nodeRedis?: NodeRedisSettings;
  options?: RedisLocksOptions;
}

export interface Topology {
  spec: StoreSpec;
  servers: OwnServer[];
  stop(): Promise<void>;
}

const host = '127.0.0.1';
const GROUP = 'locks';
const QUICK_SYNC = ['--repl-diskless-sync-delay', '0'];

/** One command, on a connection of its own. */
export async function ask(server: { port: number }, command: string, ...args: (string | number)[]) {
  const client = new Redis({ host, port: server.port, retryStrategy: null, enableReadyCheck: false, protocol: 2 });
  return client
    .on('error', () => {})
    .call(command, ...args)
    .finally(() => client.disconnect()) as Promise<unknown>;
}

/** Polls until the condition holds, and fails if it does not within the time. */
export async function until(condition: () => unknown, limitMs = 20_000) {
  const deadline = performance.now() + limitMs;
  while (!(await condition())) {
    assert.ok(performance.now() < deadline, `Not true within ${limitMs} ms: ${String(condition)}`);
    await sleep(10);
  }
}

function connectIoredis(library: keyof typeof LIBRARIES, { kind, ports, client }: StoreSpec): (Redis | Cluster)[] {
  const Client: typeof Redis = LIBRARIES[library]();
  const nodes = ports.map((port) => ({ host, port }));
  if (kind === 'sentinel') return [new Client({ sentinels: nodes, name: GROUP, ...client })];
  if (kind !== 'cluster') return nodes.map((node) => new Client({ ...node, ...client }));
  const { keyPrefix, enableAutoPipelining, lazyConnect = false, ...redisOptions } = client ?? {};
  return [new Client.Cluster(nodes, { keyPrefix, enableAutoPipelining, lazyConnect, redisOptions })];
}

/** `given` is for the store. In `clients`, one of node-redis has only the members of `openNodeRedis`. */
function connect(spec: StoreSpec) {
  const { kind, ports, library = REDIS_CLIENT } = spec;
  if (!isNodeRedis(library)) {
    const clients = connectIoredis(library, spec);
    for (const client of clients) client.on('error', () => {});
    return { clients, given: clients };
  }
  const nodes = ports.map((port) => ({ host, port }));
  const whole = kind === 'cluster' ? { cluster: nodes } : kind === 'sentinel' && { sentinels: nodes, name: GROUP };
  const targets = whole ? [whole] : nodes.map((server) => ({ server }));
  const opened = targets.map((target) => openNodeRedis(library, target, spec.client, spec.nodeRedis));
  return { clients: opened as unknown as Redis[], given: opened.map(({ client }) => client) };
}

/** Connects a store, and makes it the default configuration on the given database. */
export function openStore(database: Config['database'], spec: StoreSpec) {
  const { clients, given } = connect(spec);
  const locks = spec.kind === 'redlock' ? redlock(given, spec.options) : redisLocks(given[0], spec.options);
  const events: LockEvent[] = [];
  const handle = configure({ database, locks, onEvent: (event) => events.push(event) });
  const close = async () => {
    await handle.close();
    for (const client of clients) client.disconnect();
  };
  return { clients, given, locks, events, handle, close };
}

function topology(kind: StoreSpec['kind'], servers: OwnServer[], sentinels: Pick<OwnServer, 'port' | 'stop'>[] = []) {
  const ports = (kind === 'sentinel' ? sentinels : servers).map(({ port }) => port);
  const stop = async () => void (await Promise.all([...sentinels, ...servers].map((each) => each.stop())));
  return { spec: { kind, ports }, servers, stop };
}

const several = <T>(length: number, start: () => Promise<T>) => Promise.all(Array.from({ length }, start));

const shows = (server: { port: number }, pattern: RegExp, command: string, ...args: string[]) =>
  waitUntil(async () => assert.match(String(await ask(server, command, ...args)), pattern));

export async function startSingle(): Promise<Topology> {
  return topology('server', [await startOwnServer('redis', { args: ['--enable-debug-command', 'local'] })]);
}

export async function startRedlock(): Promise<Topology> {
  return topology('redlock', await several(3, () => startOwnServer('redis')));
}

export async function startValkey(): Promise<Topology> {
  const [program, port] = [await findProgram('valkey-server', 'valkey-server'), await freePort()];
  const url = `redis://${host}:${port}`;
  const args = ['--bind', host, '--port', `${port}`, ...REDIS_SETTINGS];
  const daemon = await startDaemon({ program, port, args, ready: () => redisAnswers(url), dropRoot: true });
  return topology('server', [Object.assign(daemon, { url, source: program })]);
}

/** Servers that are each a whole Cluster: one address, which refuses a command whose keys lie in several slots. */
export async function startOneNodeClusters(count: number): Promise<Topology> {
  const servers = await several(count, async () => {
    const args = ['--cluster-enabled', 'yes', '--cluster-port', `${await freePort()}`, '--cluster-announce-ip', host];
    const server = await startOwnServer('redis', { args });
    await ask(server, 'CLUSTER', 'ADDSLOTSRANGE', 0, 16383);
    await shows(server, /state:ok/, 'CLUSTER', 'INFO');
    return server;
  });
  return topology(count > 1 ? 'redlock' : 'server', servers);
}

/** A master, which is the first server, a replica and three sentinels. */
export async function startSentinel(): Promise<Topology> {
  const master = await startOwnServer('redis', { args: QUICK_SYNC });
  const replica = await startOwnServer('redis', { args: ['--replicaof', host, `${master.port}`, ...QUICK_SYNC] });
  await shows(replica, /master_link_status:up/, 'INFO', 'replication');
  const program = await findProgram('redis-server', 'redis-server');
  const sentinels = await several(3, async () => {
    const port = await freePort();
    const settings = [
      `bind ${host}`,
      `port ${port}`,
      `sentinel monitor ${GROUP} ${host} ${master.port} 2`,
      `sentinel down-after-milliseconds ${GROUP} 1000`,
      `sentinel failover-timeout ${GROUP} 2000`,
    ];
    const files = { 'sentinel.conf': `${settings.join('\n')}\n` };
    return startDaemon({ program, port, files, args: ['sentinel.conf', '--sentinel'], dropRoot: true });
  });
  for (const sentinel of sentinels) {
    await shows(sentinel, /num-slaves,1,num-other-sentinels,2/, 'SENTINEL', 'MASTER', GROUP);
  }
  return topology('sentinel', [master, replica], sentinels);
}

/** Three masters with a third of the slots each, in order. With `replica`, a fourth server follows the first. */
export async function startCluster({ replica = false } = {}): Promise<Topology> {
  const nodes = await several(replica ? 4 : 3, async () => {
    const bus = await freePort();
    const cluster = ['--cluster-enabled', 'yes', '--cluster-port', `${bus}`, '--cluster-node-timeout', '2000'];
    const args = [...cluster, '--cluster-require-full-coverage', 'no', ...QUICK_SYNC];
    return { bus, server: await startOwnServer('redis', { args }) };
  });
  const servers = nodes.map(({ server }) => server);
  const bounds = [0, 5461, 10923, 16384];
  for (const [index, server] of servers.entries()) {
    await ask(server, 'CLUSTER', 'SET-CONFIG-EPOCH', index + 1);
    if (index < 3) await ask(server, 'CLUSTER', 'ADDSLOTSRANGE', bounds[index], bounds[index + 1] - 1);
  }
  for (const [index, server] of servers.entries()) {
    for (const other of nodes.slice(0, index)) await ask(server, 'CLUSTER', 'MEET', host, other.server.port, other.bus);
  }
  for (const server of servers) await shows(server, /state:ok\s+cluster_slots_assigned:16384/, 'CLUSTER', 'INFO');
  if (replica) {
    await ask(servers[3], 'CLUSTER', 'REPLICATE', String(await ask(servers[0], 'CLUSTER', 'MYID')));
    await shows(servers[3], /master_link_status:up/, 'INFO', 'replication');
    for (const server of servers) await shows(server, /slave/, 'CLUSTER', 'NODES');
  }
  return topology('cluster', servers);
}

/** A topology for the surrounding `describe`. Its fields are there once the tests run. */
export function useTopology(start: () => Promise<Topology>): Topology {
  const started = {} as Topology;
  before(async function () {
    this.timeout(600_000); // The first use may install a server.
    Object.assign(started, await start());
  });
  after(() => started.stop?.());
  return started;
}
