import { AsyncLocalStorage } from 'node:async_hooks';
import type { Handle, LockEvent } from 'locked-transactional';
import { check } from './checks/check';
import { simulatedEvidence } from './checks/simulated-evidence';
import { SimulatedDatabase } from './database/adapter';
import { Pool } from './database/pool';
import { Server } from './database/server';
import { describeError, type Failure } from './failure';
import { Extras } from './programs/extras';
import { History, type Eviction } from './programs/history';
import { Interpreter } from './programs/interpret';
import { lockKey } from './programs/lock-key';
import { LEASE_MS, type Fault, type Program } from './programs/program';
import type { Engine } from './world/engine';
import { SimulatedProcess } from './world/process';
import { StoreClient } from './world/store-client';
import { StoreServer } from './world/store-server';
import { World } from './world/world';

/** A program that has not ended by then never will. */
const DEADLINE_MS = 90_000;
/** How long the engine may take to tidy up after the last answer. */
const TIDY_MS = 2800;
/** The pruner runs after the last answer, and its connection may stay silent for this long. */
const PRUNING_MS = 3 * LEASE_MS;

/** One for all processes, whose promises never meet: each storage in use slows every promise. */
const storage = new AsyncLocalStorage<unknown>();

export interface Verdict {
  failures: Failure[];
  history: History;
  /** Empty unless it was asked for. */
  trace: string[];
}

interface Node {
  process: SimulatedProcess;
  pool: Pool;
  handle: Handle;
}

class Simulation {
  readonly #history = new History();
  readonly #server: Server;
  readonly #store: StoreServer;
  readonly #nodes: Node[] = [];
  #unfinished = 0;

  constructor(
    private readonly engine: Engine,
    private readonly world: World,
  ) {
    this.#server = new Server(world);
    this.#store = new StoreServer(world);
  }

  async run(): Promise<Verdict> {
    const { world } = this;
    const { scheduler, program } = world;
    const crash = (error: unknown): void => world.fail('unexpected error', (error as Error)?.stack ?? String(error));
    for (const index of new Set(program.tasks.map(({ process }) => process))) this.#startProcess(index);
    for (const fault of program.faults) if ('at' in fault) scheduler.at(fault.at, () => this.#strike(fault));
    scheduler.deadline = DEADLINE_MS;
    await scheduler.run(crash);

    const judged = check(this.#history, simulatedEvidence(this.#server));
    const settled = !judged.some(({ kind }) => kind === 'never settled');
    const left = settled ? this.#leftovers() : [];
    if (left.length > 0) world.fail('left held', left.join(', '));
    if (settled && left.length === 0) {
      let open = this.#nodes.length;
      for (const { handle } of this.#nodes) handle.close().then(() => (open -= 1), crash);
      await scheduler.run(crash, 2);
      if (open > 0) world.fail('never settled', 'handle.close()');
    }
    // Nothing of this run may reach the next, or a seed would not replay alone.
    if (!settled || world.failures.length > 0) this.engine.reset();
    return { failures: [...world.failures, ...judged], history: this.#history, trace: world.trace };
  }

  #startProcess(index: number): void {
    const { world } = this;
    const { program, log } = world;
    const copy = this.engine.copy(index);
    const process = (copy.platform.process = new SimulatedProcess(world, index));
    const pool = new Pool(this.#server, process);
    const database = new SimulatedDatabase(world, copy, pool, () =>
      this.#history.begins.push({ process: index, at: this.#history.tick() }),
    );
    const onEvent = (event: LockEvent): void => {
      if (event.type === 'hookFailed') this.#history.errors.add(event.error);
    };
    const extras = program.extras && this.engine.name === 'current' ? new Extras(process) : undefined;
    const handle = copy.library.configure({
      onBegin: extras?.onBegin,
      database,
      storage,
      locks: program.store ? new StoreClient(this.#store, process) : undefined,
      defaults: { leaseMs: LEASE_MS },
      // The engine takes short cuts when nobody listens.
      onEvent: process.random.chance(0.3) ? onEvent : undefined,
    });
    this.#nodes.push({ process, pool, handle });
    const runtime = {
      library: copy.library,
      rows: database.rows,
      manager: () => database.manager(),
      session: () => database.session(),
      transaction: (work: () => Promise<void>) => database.transaction(work),
      prefix: '',
      extras,
      now: () => process.now,
      sleep: (ms: number) => process.sleep(ms),
      block: (ms: number) => process.freeze(ms),
      log: log && ((text: string) => log(process.name, text, process.now)),
    };
    const interpreter = new Interpreter(runtime, index, this.#history, (work) => this.#track(work));
    for (const task of program.tasks) if (task.process === index) interpreter.start(task);
  }

  #track(work: Promise<void>): void {
    const { scheduler, program } = this.world;
    this.#unfinished += 1;
    scheduler.deadline = DEADLINE_MS;
    void work.then(() => {
      if (--this.#unfinished > 0) return;
      const tidyMs = TIDY_MS + (program.results ? PRUNING_MS : 0);
      scheduler.deadline = Math.max(...this.#nodes.map(({ process }) => process.now)) + tidyMs;
    });
  }

  #strike(fault: Fault): void {
    if (this.#unfinished === 0) return;
    if (fault.kind === 'forget lease') this.#store.forget(fault.key);
    if (fault.kind === 'evict') this.#evict(fault.process, fault.key);
    if (fault.kind === 'freeze')
      this.#nodes.find(({ process }) => process.index === fault.process)?.process.freeze(fault.ms);
    if (fault.kind !== 'cut') return;
    const sockets = this.#nodes.flatMap(({ pool }) => [...pool.inUse]);
    const socket = sockets[fault.nth % sockets.length];
    if (socket) this.world.trouble(`db${socket.session.id} is cut`);
    socket?.cut(fault.silentMs);
  }

  #evict(index: number, key: string): void {
    const { process, handle } = this.#nodes.find((node) => node.process.index === index) ?? this.#nodes[0];
    const history = this.#history;
    const evict = async (): Promise<void> => {
      this.world.trouble(`${process.name} evicts ${key}`);
      const eviction: Eviction = { key, process: process.index, madeMs: process.now, madeAt: history.tick() };
      history.evictions.push(eviction);
      eviction.answeredMs = await handle.evict(lockKey(this.engine.copy(process.index).library, key)).then(
        () => process.now,
        (error: unknown) => (history.errors.add(error), Infinity),
      );
      eviction.answeredAt = history.tick();
      this.world.log?.(process.name, `evict is answered`, process.now);
    };
    this.#track(process.sleep(0).then(evict));
  }

  #leftovers(): string[] {
    return [
      ...this.#store.leftovers(),
      ...Array.from(this.#server.outside, ({ statement }) => `a connection outside the pool, for ${statement}`),
      ...this.#nodes.flatMap(({ process, pool, handle }) => [
        ...handle.locks().map(({ key }) => `${key} in ${process.name}'s locks()`),
        ...pool.leftovers(),
        ...[...process.timers].map(({ ms }) => `a timer of ${ms} ms in ${process.name}`),
      ]),
    ];
  }
}

/** Runs a program on the engine, and judges it. Only one may run at a time. */
export async function simulate(engine: Engine, program: Program, traced = false): Promise<Verdict> {
  const world = new World(program, traced);
  const onUnhandled = (error: unknown): void =>
    world.fail('unhandled rejection', (traced && (error as Error)?.stack) || describeError(error));
  const listeners = process.listeners('unhandledRejection');
  const { stackTraceLimit } = Error;
  process.removeAllListeners('unhandledRejection').on('unhandledRejection', onUnhandled);
  // Stack traces would be much of a run's cost.
  if (!traced) Error.stackTraceLimit = 0;
  try {
    return await new Simulation(engine, world).run();
  } finally {
    Error.stackTraceLimit = stackTraceLimit;
    process.off('unhandledRejection', onUnhandled);
    for (const listener of listeners) process.on('unhandledRejection', listener);
  }
}
