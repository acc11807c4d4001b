import { Random } from '../random';
import { LARGE_POOL, LEASE_MS, type CallOptions, type CallStep, type Fault, type Program, type Step } from './program';

/** A holder awaits a sale in its children, catches the error, and sells again. The first sale may still be under way. */
export function drawFallback(seed: number): Program {
  const random = new Random(seed);
  let calls = 0;
  const call = (api: CallStep['api'], keys: string[], options: CallOptions, body: Step[]): CallStep => ({
    do: 'call',
    id: ++calls,
    api,
    keys,
    options,
    body,
  });
  const child = (body: Step[], options: CallOptions = {}): CallStep =>
    call('withTransaction', [], { propagation: 'REQUIRES_NEW', ...options }, body);
  const pause = (): Step[] => (random.chance(0.5) ? [{ do: 'sleep', ms: random.int(1, 60) }] : []);
  const read = (variable: number): Step[] => [{ do: 'read', row: 'a', variable }, ...pause()];
  const write = (variable: number): Step[] => [{ do: 'write', row: 'a', variable }];
  const delegate = (body: Step[]): Step[] => [
    child(body, { propagation: random.pick(['REQUIRES_NEW', 'NOT_SUPPORTED'] as const) }),
  ];

  const sales = [
    () => [...read(1), ...write(1)],
    () => [...read(1), ...delegate(write(1))],
    () => delegate([...read(1), ...write(1)]),
    () => [call('withLock', ['c'], { timeoutMs: random.int(5, 60) }, delegate([...read(1), ...write(1)]))],
  ];
  const sale = random.pick(sales)();
  const limit = random.chance(0.8) ? { timeoutMs: random.int(5, 60) } : {};
  const isJob = random.chance(0.4);
  const first =
    isJob && random.chance(0.5)
      ? call('withLock', [random.pick(['a', 'b'])], limit, [child(sale)])
      : child(sale, limit);
  const body: Step[] = [
    { do: 'try', body: [first], handler: [] },
    { ...child([...read(2), ...write(2)]), fallback: true },
    ...pause(),
  ];
  const holder = isJob
    ? call('withLock', ['a'], { guard: true }, body)
    : call('withLockedTransaction', ['a'], {}, body);
  const faults: Fault[] = [
    { kind: 'stall COMMIT', nth: 0, ms: LEASE_MS * random.pick([0.05, 1.5, 2.5, 5]) },
    { kind: 'delay COMMIT', nth: 0, ms: random.int(5, 100), breaks: random.chance(0.5) },
  ];
  return {
    seed,
    dialect: random.pick(['postgres', 'mysql'] as const),
    isolation: 'READ COMMITTED',
    store: random.chance(0.5),
    poolSize: LARGE_POOL,
    latencyMs: 1,
    tasks: [{ process: 0, at: 0, body: [holder] }],
    faults: random.chance(0.7) ? [random.pick(faults)] : [],
  };
}
