import type { Propagation } from 'locked-transactional';
import { Random } from '../random';
import { drawDriverTimeouts } from './draw-driver-timeouts';
import { drawFallback } from './draw-fallback';
import { drawLateLease } from './draw-late-lease';
import { drawFault, drawPause } from './draw-faults';
import { drawModes } from './draw-modes';
import { drawNarrowCase } from './draw-narrow-case';
import { drawOptions } from './draw-options';
import { drawRelay } from './draw-relay';
import { drawResults } from './draw-results';
import { drawSlowEnding } from './draw-slow-ending';
import { KEYS, LARGE_POOL, LEASE_MS, type CallOptions, type CallStep, type Program, type Step } from './program';

/** What is known of the code being drawn. It steers the draw towards correct programs: the checker has the last word. */
interface Setting {
  depth: number;
  inTransaction: boolean;
  /** The keys of the call chain. */
  held: readonly string[];
}

const OUTSIDE: Setting = { depth: 0, inTransaction: false, held: [] };
const MAX_DEPTH = 4;

class Generator {
  readonly #random: Random;
  /** Each program leaves out some features, so that the others meet more often. */
  readonly #uses: Record<'timeouts' | 'blocks' | 'batch' | 'hooks' | 'errors' | 'background' | 'faults', number>;
  readonly #keys: string[];
  #calls = 0;
  #variables = 0;
  /** How many more optional steps the task may get. */
  #budget = 0;

  constructor(private readonly seed: number) {
    const random = (this.#random = new Random(seed));
    const use = (probability: number): number => Number(random.chance(probability));
    this.#keys = KEYS.slice(0, random.pick([1, 1, 2, 2, 3]));
    this.#uses = {
      timeouts: use(0.3),
      blocks: use(0.15),
      batch: use(0.2),
      hooks: use(0.4),
      errors: use(0.6),
      background: use(0.6),
      faults: use(0.3),
    };
  }

  program(): Program {
    const random = this.#random;
    const dialect = random.chance(0.65) ? 'postgres' : 'mysql';
    const processes = random.pick(this.#uses.batch ? [1, 1, 2] : [1, 2, 2, 2, 3]);
    const latencyMs = random.pick([0.3, 1, 1, 3]);
    const store = random.chance(0.5);
    const audited = random.chance(0.05);
    const narrow = random.chance(0.1);
    const tasks = Array.from({ length: random.int(2, 3) + this.#uses.batch }, (_, index) => {
      this.#budget = index === 0 ? random.int(2, 7) : random.pick([0, 0, 2, 4]);
      const body = audited ? [this.#auditedCall()] : index === 0 && narrow ? this.#narrowCase() : this.#task();
      return { process: index % processes, at: random.int(0, index === 0 ? 2 : random.pick([3, 20])), body };
    });
    return {
      seed: this.seed,
      dialect,
      isolation: random.chance(dialect === 'mysql' ? 0.5 : 0.1) ? 'REPEATABLE READ' : 'READ COMMITTED',
      store,
      poolSize: random.chance(audited ? 0 : 0.6) ? LARGE_POOL : random.pick([1, 2, 2, 3, 4]),
      latencyMs,
      extras: this.seed % 10 === 3,
      headStarts: store && this.seed % 2 === 1,
      tasks,
      faults: Array.from({ length: this.#uses.faults * random.int(1, 2) }, () =>
        drawFault(random, this.#keys, processes, store, latencyMs),
      ),
    };
  }

  #task(): Step[] {
    if (this.#budget > 0 && this.#random.chance(0.25))
      return [this.#transaction(OUTSIDE, (inner) => this.#lockedWork(inner))];
    return this.#lockedWork(OUTSIDE);
  }

  #narrowCase(): Step[] {
    return [drawNarrowCase(this.#random, this.#keys[0], ++this.#variables, () => ++this.#calls)];
  }

  /** With a few of these, every connection of a small pool is taken by a call whose audit needs another. */
  #auditedCall(): Step {
    const random = this.#random;
    const body: Step[] = [this.#sleep(), { do: 'spawn', body: [this.#audit()] }];
    if (random.chance(0.5)) body.push({ do: 'throw' });
    return {
      do: 'call',
      id: ++this.#calls,
      api: 'withLockedTransaction',
      keys: [random.pick(KEYS)],
      options: {},
      body,
    };
  }

  /** Takes a key and sells under it. */
  #lockedWork(setting: Setting): Step[] {
    const random = this.#random;
    const row = random.pick(this.#keys);
    if (setting.inTransaction && random.chance(0.35)) {
      // The transaction keeps the key, so it may write after the call that took it has ended, or been undone.
      const variable = ++this.#variables;
      const read = this.#locked(setting, row, () => [{ do: 'read', row, variable }]);
      const undone = this.#call('withTransaction', [], { propagation: 'NESTED' }, setting, () => [
        read,
        { do: 'throw' },
      ]);
      const first: Step = random.chance(0.5) ? read : { do: 'try', body: [undone], handler: [] };
      return [first, ...this.#extras(setting), { do: 'write', row, variable }];
    }
    return [this.#locked(setting, row, (inner) => this.#sale(inner, row))];
  }

  /** A read and the write that rests on it. Either, or both, may be handed to a child. */
  #sale(setting: Setting, row: string): Step[] {
    const variable = ++this.#variables;
    const random = this.#random;
    const block = (): Step[] =>
      random.chance(0.15 * this.#uses.blocks) ? [{ do: 'block', ms: drawPause(random) }] : [];
    const write = (inner: Setting): Step[] => [
      ...block(),
      { do: 'write', row, variable },
      ...block(),
      ...this.#extras(inner),
    ];
    return this.#delegate(setting, true, (inner) => [
      ...this.#extras(inner),
      ...this.#delegate(inner, false, () => [{ do: 'read', row, variable }]),
      ...this.#extras(inner),
      ...(this.#spend(inner, 0.15 * this.#uses.errors)
        ? [{ do: 'try', body: [{ do: 'insertDuplicate' }], handler: [this.#transaction(inner, write)] } satisfies Step]
        : this.#delegate(inner, true, write)),
    ]);
  }

  #delegate(setting: Setting, mayOutlive: boolean, work: (inner: Setting) => Step[]): Step[] {
    const random = this.#random;
    if (!this.#spend(setting, mayOutlive ? 0.45 : 0.2)) return work(setting);
    const body = (inner: Setting): Step[] => [
      ...(random.chance(0.4) ? [this.#sleep()] : []),
      ...this.#delegate(inner, mayOutlive, work),
    ];
    const child = random.chance(0.8)
      ? this.#transaction(setting, body)
      : this.#locked(setting, random.pick(this.#keys), body);
    const loose = mayOutlive ? this.#uses.background : 0;
    const how = random.weighted({ await: 4, try: 1, spawn: 3 * loose, race: loose, all: loose });
    if (how === 'await') return [child];
    if (how === 'try') return [{ do: 'try', body: [child], handler: this.#extras(setting) }];
    if (how === 'race') return [{ do: 'race', ms: random.int(1, 15), body: [child] }];
    if (how === 'all') return [{ do: 'all', body: [child], other: this.#extra(setting) }];
    return [{ do: 'spawn', body: [child] }, ...this.#extras(setting)];
  }

  #spend({ depth }: Setting, probability: number): boolean {
    if (this.#budget <= 0 || depth >= MAX_DEPTH || !this.#random.chance(probability)) return false;
    this.#budget -= 1;
    return true;
  }

  #extras(setting: Setting): Step[] {
    const steps = this.#random.chance(0.2) ? [this.#sleep()] : [];
    while (this.#spend(setting, 0.35)) steps.push(...this.#extra(setting));
    return steps;
  }

  #extra(setting: Setting): Step[] {
    const random = this.#random;
    const { errors, background, hooks, blocks } = this.#uses;
    const work = (inner: Setting): Step[] =>
      random.chance(0.5) ? this.#lockedWork(inner) : [{ do: 'insert' }, ...this.#extras(inner)];
    const choices = {
      insert: (): Step => ({ do: 'insert' }),
      throw: (): Step => ({ do: random.pick(['throw', 'throw', 'insertDuplicate']) }),
      caught: (): Step => ({
        do: 'try',
        body: [{ do: 'insertDuplicate' }],
        handler: random.chance(0.5) ? [this.#audit()] : [],
      }),
      child: (): Step => ({ do: 'try', body: [this.#transaction(setting, work)], handler: [] }),
      locked: (): Step => ({
        do: 'try',
        body: this.#lockedWork(setting),
        handler: random.chance(0.3) ? [this.#audit()] : [],
      }),
      siblings: (): Step => ({ do: 'all', body: this.#lockedWork(setting), other: this.#lockedWork(setting) }),
      audit: (): Step => ({ do: 'spawn', body: [this.#audit()] }),
      stray: (): Step => ({ do: 'spawn', body: [...(random.chance(0.6) ? [this.#sleep()] : []), ...work(setting)] }),
      detach: (): Step => ({ do: 'spawn', body: [{ do: 'detach', body: work(OUTSIDE) }] }),
      block: (): Step => ({ do: 'block', ms: drawPause(random) }),
      hook: (): Step => {
        const hook = random.pick(['beforeCommit', 'afterCommit', 'afterRollback', 'afterCompletion'] as const);
        const inner = hook === 'beforeCommit' ? setting : { ...OUTSIDE, depth: setting.depth };
        return { do: 'hook', hook, body: random.chance(0.4) ? [this.#audit()] : work(inner) };
      },
    };
    const weights = { insert: 1, child: 2, locked: 2, siblings: 1, throw: 2 * errors, caught: 3 * errors };
    const loose = { audit: 2 * background, stray: 2 * background, detach: background };
    return [choices[random.weighted({ ...weights, ...loose, hook: 4 * hooks, block: 3 * blocks })]()];
  }

  #sleep(): Step {
    const random = this.#random;
    return { do: 'sleep', ms: random.chance(0.02) ? LEASE_MS * 1.3 : random.int(1, random.pick([5, 20, 60])) };
  }

  #audit(): Step {
    const propagation = this.#random.pick<Propagation>(['REQUIRES_NEW', 'REQUIRES_NEW', 'NOT_SUPPORTED']);
    return { ...this.#call('withTransaction', [], { propagation }, OUTSIDE, () => [{ do: 'insert' }]), audit: true };
  }

  #transaction(setting: Setting, body: (inner: Setting) => Step[]): Step {
    if (this.#random.chance(0.1)) return this.#call('transaction', [], {}, setting, body);
    return this.#call('withTransaction', [], this.#transactionOptions(setting, 8), setting, body);
  }

  #locked(setting: Setting, key: string, body: (inner: Setting) => Step[]): Step {
    const random = this.#random;
    const keys = [...new Set(random.chance(0.2) ? [key, random.pick(this.#keys)] : [key])];
    const plain = random.chance(setting.inTransaction ? 0.4 : this.#uses.batch ? 0.05 : 0.25);
    const options = plain ? {} : this.#transactionOptions(setting, setting.held.includes(key) ? 0.3 : 1);
    if (!plain && this.#uses.batch && random.chance(0.9)) options.batch = true;
    if (random.chance(0.08)) options.waitMs = random.pick([0, 10, 200]);
    if (random.chance(0.04)) options.abortMs = random.int(0, 20);
    return this.#call(plain ? 'withLock' : 'withLockedTransaction', keys, options, setting, body);
  }

  #transactionOptions({ inTransaction }: Setting, apart: number): CallOptions {
    return drawOptions(this.#random, inTransaction, apart, this.#uses.timeouts > 0);
  }

  #call(
    api: CallStep['api'],
    keys: string[],
    options: CallOptions,
    setting: Setting,
    body: (inner: Setting) => Step[],
  ): CallStep {
    const { propagation = api === 'withLock' ? 'SUPPORTS' : 'REQUIRED' } = options;
    const inTransaction = propagation === 'SUPPORTS' ? setting.inTransaction : !propagation.match(/^(NOT_|NEVER)/);
    const inner = { depth: setting.depth + 1, inTransaction, held: [...setting.held, ...keys] };
    return { do: 'call', id: ++this.#calls, api, keys, options, body: body(inner) };
  }
}

/** The first release has exclusive keys only, and stores no results. */
export function generate(seed: number, engine: 'current' | 'release' = 'current'): Program {
  if (seed % 100 === 99 && engine === 'current') return drawLateLease(seed);
  if (seed % 100 === 97 && engine === 'current') return drawFallback(seed);
  if (seed % 100 === 95 && engine === 'current') return drawSlowEnding(seed);
  if (seed % 25 === 11 && engine === 'current') return drawRelay(seed);
  const program = new Generator(seed).program();
  if (engine === 'release') return program;
  const full = drawResults(drawModes(program));
  return seed % 11 === 4 ? drawDriverTimeouts(full) : full;
}
