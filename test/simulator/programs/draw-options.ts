import type { Propagation } from 'locked-transactional';
import type { Random } from '../random';
import type { CallOptions } from './program';

/** `apart` is the weight of the propagations that leave the caller's transaction. */
export function drawOptions(random: Random, inTransaction: boolean, apart: number, timeouts: boolean): CallOptions {
  const propagation = random.weighted<Propagation>({
    REQUIRED: inTransaction ? 3 : 12,
    NESTED: inTransaction ? 3 : 1,
    REQUIRES_NEW: apart,
    NOT_SUPPORTED: apart / 2,
    SUPPORTS: 0.5,
    MANDATORY: inTransaction ? 0.5 : 0.05,
    NEVER: inTransaction ? 0.05 : 0.3,
  });
  const options: CallOptions = propagation === 'REQUIRED' ? {} : { propagation };
  if (propagation !== 'REQUIRES_NEW' && inTransaction) return options;
  if (timeouts && random.chance(0.5)) options.timeoutMs = random.pick([4, 10, 10, 30]);
  if (random.chance(0.04)) options.isolation = random.pick(['READ COMMITTED', 'REPEATABLE READ'] as const);
  return options;
}
