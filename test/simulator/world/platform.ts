import crypto from 'node:crypto';
import { Random } from '../random';
import type { SimulatedProcess, VirtualTimer } from './process';

const EPOCH = Date.UTC(2030, 0, 1);

type Callback = (...args: unknown[]) => void;

/** Everything through which one copy of the engine could see real time or real chance. */
export class Platform {
  /** The copy outlives a run, and serves a new process in each. */
  process: SimulatedProcess | undefined;
  readonly globals: Record<string, unknown>;
  readonly modules: Record<string, unknown>;

  constructor(index: number) {
    const whileLoading = new Random(index);
    const now = (): number => this.process?.now ?? 0;
    const random = (): number => (this.process?.random ?? whileLoading).next();
    const randomBytes = (size: number): Buffer => Buffer.from(Array.from({ length: size }, () => random() * 256));
    const randomUUID = (): string =>
      randomBytes(16)
        .toString('hex')
        .replace(/^(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-');
    const performance = { now, timeOrigin: EPOCH };

    this.globals = {
      ...this.#timers(),
      performance,
      Date: class extends Date {
        constructor(value: number | string = EPOCH + now()) {
          super(value);
        }
        static override now = (): number => Math.floor(EPOCH + now());
      },
      Math: Object.create(Math, { random: { value: random } }),
      process: {
        pid: 1000 + index,
        env: {},
        nextTick: process.nextTick,
        emitWarning: (warning: unknown) => this.process?.world.log?.(this.process.name, `warning: ${warning}`),
      },
    };
    this.modules = {
      // Other functions than the global ones: the engine then takes those for fakes, and arms its timers at once.
      timers: this.#timers(),
      'timers/promises': {
        setTimeout: (ms: number, value: unknown) => new Promise((resolve) => this.#set(ms, () => resolve(value))),
        setImmediate: (value: unknown) => new Promise((resolve) => this.process!.setTimer(0, () => resolve(value))),
      },
      perf_hooks: { performance },
      crypto: { createHash: crypto.createHash, randomBytes, randomUUID },
    };
  }

  #set(ms: number, action: () => void): VirtualTimer {
    return this.process!.setTimer(ms >= 1 && ms < 2 ** 31 ? Math.trunc(ms) : 1, action);
  }

  #timers(): Record<string, unknown> {
    const clear = (timer: VirtualTimer | undefined): void => timer?.clear();
    return {
      setTimeout: (action: Callback, ms: number, ...args: unknown[]) => this.#set(ms, () => action(...args)),
      setImmediate: (action: Callback, ...args: unknown[]) => this.process!.setTimer(0, () => action(...args)),
      setInterval: (action: Callback, ms: number, ...args: unknown[]) => {
        const timer: VirtualTimer = this.#set(ms, () => (timer.refresh(), action(...args)));
        return timer;
      },
      clearTimeout: clear,
      clearImmediate: clear,
      clearInterval: clear,
    };
  }
}
