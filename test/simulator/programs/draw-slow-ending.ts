import { Random } from '../random';
import { LARGE_POOL, LEASE_MS, type CallOptions, type CallStep, type Program, type Step } from './program';

/** The library gives up on a parent's session while a child's COMMIT waits, and a rival is at the guard. */
export function drawSlowEnding(seed: number): Program {
  const random = new Random(seed);
  const call = (id: number, keys: string[], options: CallOptions, body: Step[]): CallStep => {
    return { do: 'call', id, api: keys.length > 0 ? 'withLockedTransaction' : 'withTransaction', keys, options, body };
  };
  const sale = (variable: number): Step[] => [
    { do: 'read', row: 'a', variable },
    { do: 'write', row: 'a', variable },
  ];
  const child = call(2, [], { propagation: 'REQUIRES_NEW' }, sale(1));
  const steps: Step[] = random.chance(0.5)
    ? [child]
    : [
        { do: 'spawn', body: [child] },
        { do: 'sleep', ms: 30 },
      ];
  // With the usual lease, the server would end the session before the library gives up on it.
  const parent = call(1, ['a'], { timeoutMs: 50, leaseMs: 2 * LEASE_MS }, steps);
  return {
    seed,
    dialect: random.pick(['postgres', 'mysql'] as const),
    isolation: 'READ COMMITTED',
    store: false,
    poolSize: LARGE_POOL,
    latencyMs: 1,
    tasks: [
      { process: 0, at: 0, body: [{ do: 'try', body: [parent], handler: [] }] },
      { process: 1, at: 200, body: [call(3, ['a'], {}, sale(2))] },
    ],
    faults: [
      { kind: 'stall COMMIT', nth: 0, ms: random.pick([1.5, 2.5]) * LEASE_MS },
      { kind: 'delay answer', nth: random.int(7, 12), ms: 1.2 * LEASE_MS },
    ],
  };
}
