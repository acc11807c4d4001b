import { randomUUID } from 'node:crypto';
import Redis from 'ioredis';
import type { Defaults } from 'locked-transactional';
import { openShop, saleOf } from './shop';

export interface Urls {
  postgres: string;
  redis: string;
}

export type Sell = (key: string, sku: number) => Promise<unknown>;
type Open = (urls: Urls) => Promise<Sell>;
type Transact = (sku: number, first?: () => Promise<unknown>) => Promise<unknown>;

const PATIENCE_MS = 120_000;
const PERMITS = 8;

type Library = typeof import('locked-transactional');
/** How a subject of ours wraps a sale. */
type Wrap = (library: Library, key: string, sale: () => Promise<unknown>, sku: number) => Promise<unknown>;

const locked: Wrap = (library, key, sale) => library.withLockedTransaction(key, sale);
const transactional: Wrap = (library, _key, sale) => library.withTransaction(sale);
const sharing: Wrap = (library, key, sale) => library.withLockedTransaction([library.shared('event'), key], sale);
const permitted: Wrap = (library, _key, sale) =>
  library.withLockedTransaction(library.semaphore('sales', PERMITS), sale);
const idempotent: Wrap = (library, key, sale, sku) =>
  library.withLockedTransaction({ key, idempotencyKey: randomUUID(), fingerprint: { sku } }, () =>
    sale().then(() => ({ sku, soldAt: new Date() })),
  );

// Each subject has a process of its own and loads only its own library: typeorm-transactional patches prototypes.
function ours(orm: keyof typeof ADAPTERS, defaults: Defaults, withRedis = true, wrap = locked): Open {
  return async (urls) => {
    const library: Library = require('locked-transactional');
    const locks = withRedis ? require('locked-transactional/redis').redisLocks(new Redis(urls.redis)) : undefined;
    const { database, sale } = await ADAPTERS[orm](urls);
    const handle = library.configure({ database, locks, defaults: { waitMs: PATIENCE_MS, ...defaults } });
    if (wrap === idempotent || defaults.confirmCommit) await handle.createTables();
    return (key, sku) => wrap(library, key, () => sale(sku), sku);
  };
}

const ADAPTERS = {
  async typeorm(urls: Urls) {
    const dataSource = await openShop(urls.postgres);
    return { database: require('locked-transactional/typeorm').typeormDatabase(dataSource), sale: saleOf(dataSource) };
  },
  async prisma(urls: Urls) {
    const { openPrismaShop, prismaSale } = require('./prisma-shop');
    const database = require('locked-transactional/prisma').prismaDatabase(openPrismaShop(urls.postgres));
    return { database, sale: (sku: number) => prismaSale(database.client, sku) };
  },
  async drizzle(urls: Urls) {
    const { openDrizzleShop, drizzleSale } = require('./drizzle-shop');
    const db = openDrizzleShop(urls.postgres);
    return {
      database: require('locked-transactional/drizzle').drizzleDatabase(db),
      sale: (sku: number) => drizzleSale(db, sku),
    };
  },
};

async function typeormTransactional(urls: Urls) {
  const library = require('typeorm-transactional');
  library.initializeTransactionalContext({ storageDriver: library.StorageDriver.ASYNC_LOCAL_STORAGE });
  const dataSource = library.addTransactionalDataSource(await openShop(urls.postgres));
  const sale = saleOf(dataSource);
  const transact: Transact = (sku, first) =>
    library.runInTransaction(() => (first ? first().then(() => sale(sku)) : sale(sku)));
  return { dataSource, transact };
}

async function prismaTransaction(urls: Urls) {
  const { openPrismaShop, prismaSale } = require('./prisma-shop');
  const client = openPrismaShop(urls.postgres);
  const transact: Transact = (sku) =>
    client.$transaction((tx: unknown) => prismaSale(tx, sku), { maxWait: PATIENCE_MS });
  return { transact };
}

async function drizzleTransaction(urls: Urls) {
  const { openDrizzleShop, drizzleSale } = require('./drizzle-shop');
  const db = openDrizzleShop(urls.postgres);
  const transact: Transact = (sku) => db.transaction((tx: unknown) => drizzleSale(tx, sku));
  return { transact };
}

type Plain = (urls: Urls) => Promise<{ transact: Transact }>;

function unlocked(plain: Plain): Open {
  return async (urls) => {
    const { transact } = await plain(urls);
    return (_key, sku) => transact(sku);
  };
}

function semaphore(plain: Plain, retryInterval: number, permits?: number): Open {
  return async (urls) => {
    const { Mutex, Semaphore } = require('redis-semaphore');
    const redis = new Redis(urls.redis);
    const { transact } = await plain(urls);
    return async (key, sku) => {
      const options = { acquireTimeout: PATIENCE_MS, retryInterval };
      const mutex = permits ? new Semaphore(redis, 'sales', permits, options) : new Mutex(redis, key, options);
      await mutex.acquire();
      try {
        await transact(sku);
      } finally {
        await mutex.release();
      }
    };
  };
}

const redlock: Open = async (urls) => {
  const { Redlock } = require('@sesamecare-oss/redlock');
  const locks = new Redlock([new Redis(urls.redis)], { retryCount: -1, retryDelay: 10, retryJitter: 5 });
  const { transact } = await typeormTransactional(urls);
  return (key, sku) => locks.using([key], 10_000, () => transact(sku));
};

const advisory: Open = async (urls) => {
  const { dataSource, transact } = await typeormTransactional(urls);
  return (key, sku) =>
    transact(sku, () => dataSource.query('SELECT pg_advisory_xact_lock(hashtextextended($1, 0))', [key]));
};

/** What no batching can beat: the three statements of a sale alone, with no lock, no savepoint and no wait for a flush. */
const statementsAlone: Open = async (urls) => {
  const runner = (await openShop(urls.postgres)).createQueryRunner();
  await runner.query('SET synchronous_commit = off');
  const sale = saleOf(runner.manager);
  let last: Promise<unknown> = Promise.resolve();
  return (_key, sku) => (last = last.then(() => sale(sku)));
};

export const SUBJECTS = {
  'statements alone': statementsAlone,
  'no lock': unlocked(typeormTransactional),
  'no engine': (urls) => require('./no-engine').withoutEngine(urls, true),
  'no engine, no Redis': (urls) => require('./no-engine').withoutEngine(urls, false),
  'locked-transactional': ours('typeorm', {}),
  'locked-transactional, fair': ours('typeorm', { fair: true }),
  'locked-transactional, batch': ours('typeorm', { batch: true }),
  'locked-transactional, no Redis': ours('typeorm', {}, false),
  '@Transactional': ours('typeorm', {}, false, transactional),
  'with a shared key': ours('typeorm', {}, true, sharing),
  'with a shared key, no Redis': ours('typeorm', {}, false, sharing),
  'Semaphore: locked-transactional': ours('typeorm', {}, true, permitted),
  'Semaphore: locked-transactional, no Redis': ours('typeorm', {}, false, permitted),
  'Semaphore: redis-semaphore': semaphore(typeormTransactional, 10, PERMITS),
  confirmCommit: ours('typeorm', { confirmCommit: true }),
  idempotencyKey: ours('typeorm', {}, true, idempotent),
  'confirmCommit, no Redis': ours('typeorm', { confirmCommit: true }, false),
  'idempotencyKey, no Redis': ours('typeorm', {}, false, idempotent),
  'redis-semaphore': semaphore(typeormTransactional, 10),
  'redis-semaphore, 1 ms retry': semaphore(typeormTransactional, 1),
  '@sesamecare-oss/redlock': redlock,
  pg_advisory_xact_lock: advisory,
  'Prisma: no lock': unlocked(prismaTransaction),
  'Prisma: locked-transactional': ours('prisma', {}),
  'Prisma: locked-transactional, batch': ours('prisma', { batch: true }),
  'Prisma: redis-semaphore': semaphore(prismaTransaction, 10),
  'Drizzle: no lock': unlocked(drizzleTransaction),
  'Drizzle: locked-transactional': ours('drizzle', {}),
  'Drizzle: locked-transactional, no Redis': ours('drizzle', {}, false),
  'Drizzle: redis-semaphore': semaphore(drizzleTransaction, 10),
} satisfies Record<string, Open>;

export type Subject = keyof typeof SUBJECTS;
