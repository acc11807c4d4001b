import type { Propagation } from 'locked-transactional';
import { Random } from '../random';
import { KEYS, LARGE_POOL, LEASE_MS, type CallOptions, type CallStep, type Program, type Step } from './program';

/**
 * Every sale asks for its own key, so no lost update has an excuse. The calls around the sales mostly end before them,
 * and COMMITs stall for longer than a child waits.
 */
class Relay {
  readonly #random: Random;
  readonly #batch: boolean;
  #calls = 0;
  #budget = 0;

  constructor(private readonly seed: number) {
    this.#random = new Random(seed);
    this.#batch = this.#random.chance(0.35);
  }

  program(): Program {
    const random = this.#random;
    const dialect = random.pick(['postgres', 'mysql'] as const);
    const task = (index: number) => {
      this.#budget = random.pick([0, 3, 6, 9]);
      return { process: this.#batch ? 0 : index % 2, at: random.int(0, 3), body: [this.#outermost()] };
    };
    const stall = () => ({ kind: 'stall COMMIT' as const, nth: random.pick([0, 0, 1, 2]), ms: 1.5 * LEASE_MS });
    return {
      seed: this.seed,
      dialect,
      isolation: random.chance(dialect === 'mysql' ? 0.5 : 0.1) ? 'REPEATABLE READ' : 'READ COMMITTED',
      store: random.chance(0.5),
      poolSize: LARGE_POOL,
      latencyMs: 1,
      tasks: Array.from({ length: this.#batch ? 3 : 2 }, (_, index) => task(index)),
      faults: Array.from({ length: random.pick([0, 1, 1, 2]) }, stall),
    };
  }

  #outermost(): Step {
    if (this.#batch) return this.#call('withLockedTransaction', ['a'], { batch: true }, this.#steps());
    return this.#around();
  }

  #steps(): Step[] {
    const random = this.#random;
    const steps: Step[] = random.chance(0.4) ? [{ do: 'sleep', ms: random.int(1, 20) }] : [];
    do steps.push(this.#step());
    while (this.#budget > 0 && random.chance(0.5));
    return steps;
  }

  #step(): Step {
    const random = this.#random;
    this.#budget -= 1;
    const body = [this.#budget > 0 && random.chance(0.6) ? this.#around() : this.#sale()];
    const how = random.weighted({ try: 5, spawn: 4, late: 1, hook: 1 });
    if (how === 'late') return { do: 'spawn', body: [{ do: 'sleep', ms: random.int(1, 20) }, ...body] };
    if (how === 'hook') return { do: 'hook', hook: random.pick(['beforeCommit', 'afterCommit'] as const), body };
    return how === 'try' ? { do: 'try', body, handler: [] } : { do: 'spawn', body };
  }

  #around(): Step {
    const random = this.#random;
    const api = random.weighted({ withTransaction: 6, withLockedTransaction: 2, withLock: 1 });
    const propagation = random.weighted<Propagation>({ REQUIRED: 3, NESTED: 1, REQUIRES_NEW: 2, NOT_SUPPORTED: 4 });
    const options =
      api === 'withLock' || (api !== 'withTransaction' && propagation === 'NOT_SUPPORTED')
        ? { guard: true }
        : { propagation };
    const keys = api === 'withTransaction' ? [] : [this.#key()];
    return this.#call('guard' in options ? 'withLock' : api, keys, options, this.#steps());
  }

  #sale(): Step {
    const [row, variable] = [this.#key(), this.#calls + 1];
    const keys = this.#random.chance(this.#batch ? 0.6 : 0.25) ? [row, KEYS[2]] : [row];
    const body: Step[] = [
      { do: 'read', row, variable },
      { do: 'write', row, variable },
    ];
    return this.#call('withLockedTransaction', keys, {}, body);
  }

  #key(): string {
    return this.#random.chance(this.#batch ? 0.25 : 0.8) ? KEYS[0] : KEYS[1];
  }

  #call(api: CallStep['api'], keys: string[], options: CallOptions, body: Step[]): CallStep {
    return { do: 'call', id: ++this.#calls, api, keys, options, body };
  }
}

export function drawRelay(seed: number): Program {
  return new Relay(seed).program();
}
