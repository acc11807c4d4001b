import type { Failure } from './failure';
import { generate } from './programs/generate';
import { simulate } from './simulate';
import type { Engine } from './world/engine';

export interface Finding {
  seed: number;
  failures: Failure[];
}

/** Runs a series of seeds, and yields those that fail. */
export async function* search(engine: Engine, from: number, runs: number): AsyncGenerator<Finding, undefined> {
  for (let seed = from; seed < from + runs; seed += 1) {
    const { failures } = await simulate(engine, generate(seed));
    if (failures.length > 0) yield { seed, failures };
  }
}

export async function firstFinding(engine: Engine, from: number, runs: number): Promise<Finding | undefined> {
  return (await search(engine, from, runs).next()).value;
}
