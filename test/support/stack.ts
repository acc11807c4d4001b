import { randomUUID } from 'node:crypto';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import Redis from 'ioredis';
import { configure, type Config, type Defaults, type Handle, type LockEvent } from 'locked-transactional';
import { redisLocks, redlock } from 'locked-transactional/redis';
import type { Backend, Dialect } from './backends/backend';
import { openNodeRedis, REDIS_CLIENT } from './node-redis';
import { urlOf } from './shared-servers';

/** A file in ./backends, and a database. */
export interface Target {
  orm: string;
  dialect: Dialect;
}

/** Plain data, so that another process can open the same stack. */
export interface StackOptions extends Target {
  url?: string;
  /** True for the shared server, or a URL. */
  redis?: boolean | string;
  /** The URLs of more servers, which make a redlock with `redis`. */
  redlock?: string[];
  cls?: boolean;
  poolSize?: number;
  guard?: boolean;
  defaults?: Defaults;
  namespace?: string;
}

export interface Stack extends Backend, Pick<Config, 'locks' | 'storage'> {
  /** With the URLs filled in. */
  options: StackOptions;
  /** For looking at the server. It is the store's client too, unless REDIS_CLIENT chooses node-redis. */
  redis: Redis | undefined;
  handle: Handle;
  events: LockEvent[];
}

const DEFAULT_TARGETS = 'typeorm/postgres,typeorm/sqljs';

/** What the shared suites run on. TARGETS=typeorm/mariadb,prisma/postgres chooses others. */
export const targets: Target[] = (process.env.TARGETS ?? DEFAULT_TARGETS).split(',').map((name) => {
  const [orm, dialect] = name.split('/');
  return { orm, dialect: dialect as Dialect };
});

export function describeStack({ orm, dialect, redis, cls }: StackOptions): string {
  return `${orm} on ${dialect}, ${redis ? 'with' : 'without'} Redis${cls ? ', on cls-hooked' : ''}`;
}

export function uniqueKey(label = 'key'): string {
  return `${label}:${randomUUID()}`;
}

let sqliteFolder: string | undefined;

export async function databaseUrl(dialect: Dialect): Promise<string> {
  if (dialect === 'sqljs') return '';
  if (dialect !== 'sqlite') return urlOf(dialect);
  if (!sqliteFolder) {
    sqliteFolder = mkdtempSync(join(tmpdir(), 'locked-transactional-'));
    process.once('exit', () => rmSync(sqliteFolder!, { recursive: true, force: true }));
  }
  return join(sqliteFolder, `${randomUUID()}.db`);
}

function connectRedis(url: string) {
  const nodeRedis = REDIS_CLIENT === 'ioredis' ? undefined : openNodeRedis(REDIS_CLIENT, { url });
  const ioredis = new Redis(url, { lazyConnect: Boolean(nodeRedis) }).on('error', () => {});
  const disconnect = () => [ioredis, nodeRedis].forEach((each) => each?.disconnect());
  return { ioredis, client: nodeRedis?.client ?? ioredis, disconnect };
}

/** Connects everything, and makes it the default configuration. */
export async function openStack(given: StackOptions): Promise<Stack> {
  const url = given.url ?? (await databaseUrl(given.dialect));
  const options = { ...given, url, redis: given.redis === true ? await urlOf('redis') : given.redis };
  const { orm, dialect, poolSize = 10, guard = true, defaults } = options;
  const backend: Backend = await require(`./backends/${orm}`).open({ dialect, url, poolSize, guard });
  const connections = options.redis ? [options.redis, ...(options.redlock ?? [])].map(connectRedis) : [];
  const clients = connections.map(({ client }) => client);
  const redis = connections[0]?.ioredis;
  const locks = redis && (options.redlock ? redlock(clients) : redisLocks(clients[0]));
  const storage = options.cls ? require('locked-transactional/cls-hooked').clsHookedStorage() : undefined;
  const events: LockEvent[] = [];
  const handle = configure({
    database: backend.database,
    locks,
    storage,
    defaults,
    namespace: options.namespace,
    onEvent: (event) => events.push(event),
  });
  const close = async () => {
    await handle.close();
    for (const { disconnect } of connections) disconnect();
    await backend.close();
  };
  return { ...backend, options, redis, locks, storage, handle, events, close };
}

/** A stack for the surrounding `describe`. Its fields are there once the tests run. */
export function useStack<Extra = object>(options: StackOptions): Stack & Extra {
  const stack = {} as Stack & Extra;
  before(async function () {
    this.timeout(600_000); // The first use may install a server.
    Object.assign(stack, await openStack(options));
  });
  after(() => stack.close?.());
  return stack;
}
