import type { ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import type Redis from 'ioredis';
import type { DataSource } from 'typeorm';
import { sell, type Crew } from './crew';
import type { Contender, Load } from './loads';
import { lostUpdates, stockShop } from './shop';
import type { Urls } from './subjects';
import type { Order } from './worker';

const COLD_LIMIT_MS = 60_000;

export interface Plan {
  rounds: number;
  /** Rounds of the load itself that do not count. */
  practiceRounds: number;
  sliceMs: number;
  /** How many sales each process makes before anything counts, so that the compiler is done with it. */
  warmUpSales: number;
}

export interface Slice {
  perSecond: number;
  latencies: number[];
  salesByProcess: number[];
  redisCommands: number;
  lost: number;
}

export interface Observers {
  urls: Urls;
  dataSource: DataSource;
  redis: Redis;
}

async function redisCommands(redis: Redis): Promise<number> {
  return Number(/total_commands_processed:(\d+)/.exec(await redis.info('stats'))![1]);
}

async function runSlice(workers: ChildProcess[], order: Order, { dataSource, redis }: Observers): Promise<Slice> {
  const lostBefore = await lostUpdates(dataSource);
  const commandsBefore = await redisCommands(redis);
  const startedAt = performance.now();
  const answers = await sell(workers, order);
  const seconds = (performance.now() - startedAt) / 1000;
  const latencies = answers.flat();
  return {
    perSecond: latencies.length / seconds,
    latencies,
    salesByProcess: answers.map(({ length }) => length),
    // Less the INFO that read the count.
    redisCommands: (await redisCommands(redis)) - commandsBefore - 1,
    lost: (await lostUpdates(dataSource)) - lostBefore,
  };
}

/** The contenders take turns, in an order that rotates, so that a noisy moment hits one slice and not one subject. */
export async function measure(
  load: Load,
  plan: Plan,
  crew: Crew,
  observers: Observers,
): Promise<Map<Contender, Slice[]>> {
  const { delayMs, contenders, coldSales, stretch = 1 } = load;
  const urls = delayMs ? await crew.delayed(observers.urls, delayMs) : observers.urls;
  const teams: ChildProcess[][] = [];
  for (const contender of coldSales ? [] : contenders) teams.push(await crew.team(contender, urls));
  await stockShop(observers.dataSource);
  const slices = new Map(contenders.map((contender) => [contender, [] as Slice[]]));
  for (let round = -plan.practiceRounds; round < plan.rounds; round += 1) {
    for (let turn = 0; turn < contenders.length; turn += 1) {
      const index = (Math.abs(round) + turn) % contenders.length;
      const team = teams[index] ?? (await crew.coldTeam(contenders[index], urls));
      const length = coldSales ? { ms: COLD_LIMIT_MS, sales: coldSales } : { ms: plan.sliceMs * stretch };
      const slice = await runSlice(team, { ...contenders[index], ...length }, observers);
      if (coldSales) await Promise.all(team.map((worker) => (worker.disconnect(), once(worker, 'exit'))));
      if (round >= 0) slices.get(contenders[index])!.push(slice);
    }
  }
  return slices;
}
