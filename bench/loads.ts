import type { Subject } from './subjects';

/** Who sells, and what. */
export interface Contender {
  subject: Subject;
  label?: string;
  processes: number;
  callers: number;
  /** How many products are sold. Each has its own key, unless there is a `globalKey`. */
  products: number | 'one for each caller';
  globalKey?: boolean;
  /** The folder of a built package, to run in place of the source. */
  build?: string;
}

export interface Load {
  id: string;
  title: string;
  /** The first is what the ratios are taken against. */
  contenders: Contender[];
  /** Added to every round trip, to PostgreSQL and to Redis. */
  delayMs?: number;
  /** Each turn has new processes, which make this many sales each. */
  coldSales?: number;
  /** Makes a turn this many times as long, for callers that wait for seconds. */
  stretch?: number;
  /** It runs only when it is named, and has a table of its own in the manual. */
  apart?: boolean;
}

export const OURS = 'locked-transactional';
const PEERS: Subject[] = [
  'redis-semaphore',
  'redis-semaphore, 1 ms retry',
  '@sesamecare-oss/redlock',
  'pg_advisory_xact_lock',
];
const SHORT_LIST: Subject[] = [OURS, `${OURS}, batch`, 'redis-semaphore'];
const AGAINST_PEER: Subject[] = ['redis-semaphore', OURS, `${OURS}, no Redis`];
const UNCONTENDED: Subject[] = [
  'no lock',
  OURS,
  `${OURS}, no Redis`,
  'redis-semaphore',
  '@sesamecare-oss/redlock',
  'pg_advisory_xact_lock',
  'no engine',
  'no engine, no Redis',
];
const OWN = 'one for each caller';
const ONCE: Subject[] = [OURS, 'confirmCommit', 'idempotencyKey'];
const ONCE_WITHOUT_REDIS = ONCE.map((subject) => `${subject}, no Redis` as Subject);

function each(subjects: Subject[], processes: number, callers: number, products: Contender['products']): Contender[] {
  return subjects.map((subject) => ({ subject, processes, callers, products }));
}

function hot(subjects: Subject[], processes: number, callers: number, serial: Subject = 'no lock'): Contender[] {
  return [
    { subject: serial, label: 'serial limit', processes: 1, callers: 1, products: 1 },
    ...each(subjects, processes, callers, 1),
  ];
}

export const LOADS: Load[] = [
  {
    id: 'hot',
    title: 'One hot key, 2 processes × 50 callers',
    contenders: [
      ...hot([OURS, `${OURS}, fair`, `${OURS}, batch`, `${OURS}, no Redis`, ...PEERS], 2, 50),
      ...each(['statements alone'], 1, 1, 1),
    ],
  },
  {
    id: 'spread',
    title: '10,000 keys, 2 processes × 16 callers',
    contenders: [
      ...each(UNCONTENDED, 2, 16, 10_000),
      { subject: OURS, label: `${OURS}, one global key`, processes: 2, callers: 16, products: 10_000, globalKey: true },
    ],
  },
  {
    id: 'alone',
    title: 'One caller',
    contenders: each(UNCONTENDED, 1, 1, 1),
  },
  {
    id: 'alone-delay',
    title: 'One caller with 1 ms of network delay',
    contenders: each(AGAINST_PEER, 1, 1, 1),
    delayMs: 1,
  },
  {
    id: 'cold',
    title: '10,000 keys, the first 2,000 calls of 2 processes × 16 callers',
    contenders: each(['redis-semaphore', OURS], 2, 16, 10_000),
    coldSales: 2000,
  },
  {
    id: 'many',
    title: '300 hot keys, 3 processes × 600 callers',
    contenders: each([`${OURS}, no Redis`, OURS], 3, 600, 300),
    stretch: 4,
  },
  {
    id: 'plain',
    title: 'A transaction with no lock, one caller',
    contenders: [
      { ...each(['no lock'], 1, 1, 1)[0], label: 'typeorm-transactional' },
      ...each(['@Transactional'], 1, 1, 1),
    ],
  },
  {
    id: 'sharers',
    title: 'A key for each caller, 2 processes × 16 callers',
    contenders: each([OURS, 'with a shared key', 'with a shared key, no Redis'], 2, 16, OWN),
  },
  {
    id: 'semaphore',
    title: 'A semaphore with 8 permits, 2 processes × 16 callers',
    contenders: each(
      AGAINST_PEER.map((subject) => `Semaphore: ${subject}` as Subject),
      2,
      16,
      OWN,
    ),
  },
  {
    id: 'drizzle',
    title: 'One caller on Drizzle',
    contenders: each(
      ['no lock', ...AGAINST_PEER].map((subject) => `Drizzle: ${subject}` as Subject),
      1,
      1,
      1,
    ),
  },
  { id: 'four', title: 'One hot key, 4 processes × 25 callers', contenders: hot(SHORT_LIST, 4, 25) },
  { id: 'eight', title: 'One hot key, 8 processes × 12 callers', contenders: hot(SHORT_LIST, 8, 12) },
  { id: 'crowd', title: 'One hot key, 2 processes × 500 callers', contenders: hot(SHORT_LIST, 2, 500) },
  {
    id: 'prisma',
    title: 'One hot key on Prisma, 2 processes × 50 callers',
    contenders: hot([`Prisma: ${OURS}`, `Prisma: ${OURS}, batch`, 'Prisma: redis-semaphore'], 2, 50, 'Prisma: no lock'),
  },
  {
    id: 'delay',
    title: 'One hot key with 1 ms of network delay, 2 processes × 50 callers',
    contenders: hot(SHORT_LIST, 2, 50),
    delayMs: 1,
  },
  { id: 'once-alone', title: 'One caller, no Redis', contenders: each(ONCE_WITHOUT_REDIS, 1, 1, 1), apart: true },
  {
    id: 'once-spread',
    title: '10,000 keys, 2 processes × 16 callers',
    contenders: each(ONCE, 2, 16, 10_000),
    apart: true,
  },
  { id: 'once-hot', title: 'One hot key, 2 processes × 50 callers', contenders: each(ONCE, 2, 50, 1), apart: true },
];
