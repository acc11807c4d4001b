import { Random } from '../random';
import type { Fault, Program } from './program';

/** Any statement may outlast the driver's patience, also the library's own. Later ones then queue behind it. */
export function drawDriverTimeouts(program: Program): Program {
  const random = new Random(program.seed, 4);
  const driverTimeoutMs = random.pick([40, 100, 400]);
  const delay = (): Fault => ({
    kind: random.pick(['delay message', 'delay answer'] as const),
    nth: random.int(0, random.pick([6, 15, 30])),
    ms: driverTimeoutMs * random.pick([1.2, 1.2, 2.3, 3.5]),
  });
  return {
    ...program,
    driverTimeoutMs,
    faults: [...program.faults, ...Array.from({ length: random.int(1, 2) }, delay)],
  };
}
