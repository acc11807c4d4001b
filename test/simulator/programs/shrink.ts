import { LARGE_POOL, type Program, type Step } from './program';

const BRANCHES = ['body', 'handler', 'other'] as const;

type Branches = Partial<Record<(typeof BRANCHES)[number], Step[]>>;

/** What could stand in a step's place. */
function* simplerSteps(step: Step): Generator<Step[]> {
  yield [];
  for (const name of BRANCHES) {
    const branch = (step as Branches)[name];
    if (!branch) continue;
    yield branch;
    for (const simpler of simplerLists(branch, simplerSteps)) yield [{ ...step, [name]: simpler }];
  }
  if (step.do !== 'call' || step.audit) return;
  if (step.keys.length > 1) for (const key of step.keys) yield [{ ...step, keys: [key] }];
  if (step.shared?.length) yield [{ ...step, shared: [] }];
  for (const name of Object.keys(step.options)) {
    yield [{ ...step, options: Object.fromEntries(Object.entries(step.options).filter(([each]) => each !== name)) }];
  }
}

function* simplerLists<T>(list: readonly T[], simpler: (item: T) => Iterable<T[]>): Generator<T[]> {
  for (const [index, item] of list.entries())
    for (const items of simpler(item)) yield list.toSpliced(index, 1, ...items);
}

function* simplerPrograms(program: Program): Generator<Program> {
  for (const tasks of simplerLists(program.tasks, () => [[]])) yield { ...program, tasks };
  for (const faults of simplerLists(program.faults, () => [[]])) yield { ...program, faults };
  for (const [index, task] of program.tasks.entries()) {
    for (const body of simplerLists(task.body, simplerSteps)) {
      yield { ...program, tasks: program.tasks.with(index, { ...task, body }) };
    }
  }
  if (program.store) yield { ...program, store: false };
  if (program.driverTimeoutMs) yield { ...program, driverTimeoutMs: undefined };
  if (program.exclusiveStore) yield { ...program, exclusiveStore: false };
  if (program.results === 'expired') yield { ...program, results: 'empty' };
  if (program.poolSize < LARGE_POOL) yield { ...program, poolSize: LARGE_POOL };
  if (program.isolation !== 'READ COMMITTED') yield { ...program, isolation: 'READ COMMITTED' };
}

/** A smaller program has other timing, so each gets a few draws of the latencies. */
const DRAWS = 4;

/** Takes parts away for as long as the program still fails. The checker excuses one that this makes incorrect. */
export async function shrink(program: Program, fails: (candidate: Program) => Promise<boolean>): Promise<Program> {
  for (const simpler of simplerPrograms(program)) {
    for (let draw = 0; draw < DRAWS; draw += 1) {
      const candidate = { ...simpler, seed: simpler.seed + draw };
      if (await fails(candidate)) return shrink(candidate, fails);
    }
  }
  return program;
}
