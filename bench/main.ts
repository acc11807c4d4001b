import { readFileSync, writeFileSync } from 'node:fs';
import { availableParallelism, cpus } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import Redis from 'ioredis';
import { runGenerator } from '../test/support/prisma/generate';
import { startServer } from '../test/support/servers';
import { comparisonTable, pairUp } from './against-release';
import { chart } from './chart';
import { Crew } from './crew';
import { LOADS, type Load } from './loads';
import { measure, type Observers, type Plan } from './measure';
import { openShop, stockShop } from './shop';
import { resultTable, summarize, type Result } from './summary';
import { peerTable, targetTable } from './targets';

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    rounds: { type: 'string', default: '9' },
    smoke: { type: 'boolean' },
    write: { type: 'boolean' },
    'against-release': { type: 'boolean' },
  },
});

const againstRelease = values['against-release'];

const plan: Plan = values.smoke
  ? { rounds: 1, practiceRounds: 0, sliceMs: 150, warmUpSales: 0 }
  : { rounds: Number(values.rounds), practiceRounds: 1, sliceMs: 800, warmUpSales: 6000 };

function chosenLoads(): Load[] {
  const ids = LOADS.map(({ id }) => id);
  const unknown = positionals.find((id) => !ids.includes(id));
  if (unknown) throw new Error(`There is no load ${unknown}. Choose from ${ids.join(', ')}.`);
  if (!Number.isInteger(plan.rounds) || plan.rounds < 1) throw new Error('--rounds takes a whole number from 1.');
  if (values.write && positionals.length > 0) throw new Error('--write replaces every table, so it runs every load.');
  if (values.write && againstRelease) throw new Error('--against-release makes no tables for --write.');
  const loads = LOADS.filter(({ id, apart }) => (positionals.length === 0 ? !apart : positionals.includes(id)));
  return againstRelease ? pairUp(loads) : loads;
}

async function describeMachine({ dataSource, redis }: Observers): Promise<string> {
  const setting = async (name: string) => (await dataSource.query(`SHOW ${name}`))[0][name].split(' ')[0];
  if ((await setting('fsync')) === 'off' || (await setting('synchronous_commit')) === 'off') {
    throw new Error('The benchmark needs durable commits: turn fsync and synchronous_commit on.');
  }
  const redisVersion = /redis_version:(\S+)/.exec(await redis.info('server'))![1];
  return (
    `${availableParallelism()} cores of ${cpus()[0].model}, shared by Node ${process.versions.node}, ` +
    `PostgreSQL ${await setting('server_version')} and Redis ${redisVersion}; ${plan.rounds} rounds of ${plan.sliceMs} ms.\n`
  );
}

function writeDocs(machine: string, results: Result[]): void {
  const docs = join(__dirname, '..', 'docs');
  const figures = [machine, peerTable(results), ...results.map(resultTable)].join('\n');
  const page = readFileSync(join(docs, 'performance.md'), 'utf8');
  writeFileSync(
    join(docs, 'performance.md'),
    page.replace(/(<!-- figures -->)[^]*(<!-- \/figures -->)/, `$1\n\n${figures}\n$2`),
  );
  writeFileSync(join(docs, 'performance.svg'), chart(results[0]));
}

async function main() {
  const loads = chosenLoads();
  if (loads.some(({ id }) => id === 'prisma')) runGenerator(7, __dirname);
  const servers = await Promise.all([startServer('postgres'), startServer('redis')]);
  const urls = { postgres: servers[0].url, redis: servers[1].url };
  const observers = { urls, dataSource: await openShop(urls.postgres), redis: new Redis(urls.redis) };
  const crew = new Crew(plan.warmUpSales);
  try {
    await stockShop(observers.dataSource);
    const machine = await describeMachine(observers);
    console.log(machine);
    const results: Result[] = [];
    for (const [index, load] of loads.entries()) {
      crew.dismissAllBut(loads.slice(index).flatMap(({ contenders }) => contenders));
      results.push(summarize(load, await measure(load, plan, crew, observers)));
      console.log((againstRelease ? comparisonTable : resultTable)(results.at(-1)!));
    }
    if (!values.smoke && !againstRelease) console.log(targetTable(results));
    if (values.write) writeDocs(machine, results);
    const losing = results.flatMap(({ rows }) => rows).find(({ label, lost }) => lost !== 0 && label !== 'no lock');
    if (losing) throw new Error(`${losing.label} lost ${losing.lost} updates.`);
  } finally {
    crew.dismiss();
    observers.redis.disconnect();
    await observers.dataSource.destroy();
    await Promise.all(servers.map((server) => server.stop()));
  }
}

void main();
