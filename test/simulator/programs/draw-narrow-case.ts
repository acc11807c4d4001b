import type { Random } from '../random';
import { drawPause } from './draw-faults';
import type { CallOptions, CallStep, Step } from './program';

/** A sale whose danger needs several rare steps in one order, which a free draw almost never gives. */
export function drawNarrowCase(random: Random, row: string, variable: number, nextId: () => number): Step {
  const call = (api: CallStep['api'], options: CallOptions, ...body: Step[]): Step => {
    return { do: 'call', id: nextId(), api, keys: api === 'withTransaction' ? [] : [row], options, body };
  };
  const read = (outer = false): Step => ({ do: 'read', row, variable, outer });
  const write = (outer = false): Step => ({ do: 'write', row, variable, outer });
  const sleep = (): Step => ({ do: 'sleep', ms: random.int(0, 25) });
  const caught = (step: Step): Step => ({ do: 'try', body: [step], handler: [] });
  const apart = { propagation: 'REQUIRES_NEW' } as const;
  const timeoutMs = random.int(3, 20);
  const cases = {
    // The lease runs out between the read and the guard.
    pause: () =>
      call('withLock', {}, read(), { do: 'block', ms: drawPause(random) }, call('withTransaction', {}, write())),
    // The time runs out during a child's COMMIT.
    timeout: () =>
      call('withLockedTransaction', { timeoutMs }, read(), call('withTransaction', apart, write()), sleep()),
    // The method uses the manager of an older transaction.
    manager() {
      const options = random.chance(0.3) ? { ...apart, timeoutMs } : apart;
      const sale = call('withLockedTransaction', options, sleep(), read(random.chance(0.7)), write(random.chance(0.4)));
      return call('withTransaction', {}, ...(random.chance(0.5) ? [read()] : []), sleep(), caught(sale), sleep());
    },
  };
  return cases[random.pick(['pause', 'timeout', 'manager'] as const)]();
}
