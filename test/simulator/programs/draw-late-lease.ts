import { Random } from '../random';
import { LARGE_POOL, type CallStep, type Program } from './program';

/** A whole sale under a lease alone fits between another call's BEGIN and its request for the lease. */
export function drawLateLease(seed: number): Program {
  const random = new Random(seed);
  const sale = (id: number, api: CallStep['api']): CallStep => {
    const access = { row: 'a', variable: id, outer: false };
    return {
      do: 'call',
      id,
      api,
      keys: ['a'],
      options: {},
      body: [
        { do: 'read', ...access },
        { do: 'write', ...access },
      ],
    };
  };
  return {
    seed,
    dialect: 'postgres',
    isolation: random.pick(['REPEATABLE READ', 'READ COMMITTED'] as const),
    store: true,
    headStarts: true,
    farFromStore: 0,
    poolSize: LARGE_POOL,
    latencyMs: 1,
    tasks: [
      { process: 0, at: random.int(0, 5), body: [sale(1, 'withLockedTransaction')] },
      { process: 1, at: 0, body: [sale(2, 'withLock')] },
    ],
    faults: [],
  };
}
