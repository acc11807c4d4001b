import { parseArgs } from 'node:util';
import { MUTATIONS } from './mutations';
import { generate } from './programs/generate';
import type { Program } from './programs/program';
import { describeFailure, describeRun } from './report';
import { search } from './search';
import { simulate } from './simulate';
import { Engine } from './world/engine';

const USAGE = `npm run simulate -- [options]
  --from 1 --runs 10000  the seeds to run; it stops at the first that fails
  --survey               does not stop, and counts the failures of each kind
  --results              skips the seeds that have no idempotencyKey or confirmCommit
  --driver-timeouts      skips the seeds whose driver never gives up
  --seed N               one seed with its trace, shrunk if it fails
  --whole                with --seed: does not shrink
  --kind 'lost update'   heeds only failures of this kind
  --engine release       the first release, in place of src
  --mutation NAME        with a mutation from mutations.ts`;

const { values: options } = parseArgs({
  options: {
    from: { type: 'string', default: '1' },
    runs: { type: 'string', default: '10000' },
    survey: { type: 'boolean' },
    results: { type: 'boolean' },
    'driver-timeouts': { type: 'boolean' },
    seed: { type: 'string' },
    whole: { type: 'boolean' },
    kind: { type: 'string' },
    engine: { type: 'string', default: 'current' },
    mutation: { type: 'string' },
    help: { type: 'boolean' },
  },
});

const isHeeded = ({ kind }: { kind: string }): boolean => !options.kind || kind === options.kind;

async function replay(engine: Engine, seed: number): Promise<boolean> {
  const failure = (await simulate(engine, generate(seed, engine.name))).failures.find(isHeeded);
  if (failure && !options.whole) console.log(await describeFailure(engine, seed, failure, true));
  else console.log(await describeRun(engine, generate(seed, engine.name), true));
  return !failure;
}

async function runSeries(engine: Engine, from: number, runs: number): Promise<boolean> {
  const startedAt = performance.now();
  const seedsByKind = new Map<string, number[]>();
  let ran = 0;
  const wanted = ({ results, driverTimeoutMs }: Program): boolean =>
    (!options.results || results !== undefined) &&
    (!options['driver-timeouts'] || driverTimeoutMs !== undefined) &&
    ++ran > 0;
  for await (const { seed, failures } of search(engine, from, runs, wanted)) {
    const heeded = failures.filter(isHeeded);
    if (heeded.length > 0 && !options.survey) {
      console.log(await describeFailure(engine, seed, heeded[0]));
      return false;
    }
    for (const kind of new Set(heeded.map((failure) => failure.kind))) {
      if (!seedsByKind.has(kind)) seedsByKind.set(kind, []);
      seedsByKind.get(kind)!.push(seed);
    }
  }
  for (const [kind, seeds] of seedsByKind)
    console.log(`${kind}: ${seeds.length}, such as ${seeds.slice(0, 10).join(' ')}`);
  const each = ((performance.now() - startedAt) / ran).toFixed(2);
  console.log(`${ran} schedules from seed ${from}, ${each} ms each: ${seedsByKind.size > 0 ? 'FAILED' : 'passed'}.`);
  return seedsByKind.size === 0;
}

async function main(): Promise<boolean> {
  const [from, runs, seed] = [options.from, options.runs, options.seed ?? 0].map(Number);
  const mutation = MUTATIONS.find(({ name }) => name === options.mutation);
  const valid = [from, runs, seed].every(Number.isInteger) && (mutation || !options.mutation);
  if (options.help || !valid || (options.engine !== 'current' && options.engine !== 'release')) {
    console.log(USAGE);
    return options.help ?? false;
  }
  const engine = new Engine(options.engine, mutation?.substitutions);
  return options.seed ? replay(engine, seed) : runSeries(engine, from, runs);
}

void main().then((passed) => (process.exitCode = passed ? 0 : 1));
