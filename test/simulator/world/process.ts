import { AsyncResource } from 'node:async_hooks';
import { Random } from '../random';
import { cancel, type Scheduled } from './scheduler';
import type { World } from './world';

type Source = 'timer' | 'socket';

/** What `setTimeout` and its kin return. */
export class VirtualTimer {
  event: Scheduled | undefined;
  #referenced = true;

  constructor(
    readonly owner: SimulatedProcess,
    readonly ms: number,
    readonly action: () => void,
  ) {}

  ref(): this {
    this.#referenced = true;
    return this;
  }

  unref(): this {
    this.#referenced = false;
    return this;
  }

  hasRef(): boolean {
    return this.#referenced;
  }

  refresh(): this {
    this.clear();
    this.owner.timers.add(this);
    this.event = this.owner.schedule(this.owner.now + this.ms, 'timer', () => {
      if (this.owner.timers.delete(this)) this.action();
    });
    return this;
  }

  clear(): void {
    cancel(this.event);
    this.owner.timers.delete(this);
  }
}

/**
 * One Node.js process. While it is frozen its events wait and its own clock is already at the thaw, so code that
 * blocks the event loop can simply go on: whatever it sends leaves at the later time.
 */
export class SimulatedProcess {
  readonly name: string;
  readonly random: Random;
  /** The engine's timers that are set. */
  readonly timers = new Set<VirtualTimer>();
  #thawAt = 0;
  readonly #backlog: { source: Source; action: () => void }[] = [];

  constructor(
    readonly world: World,
    readonly index: number,
  ) {
    this.name = `p${index}`;
    this.random = new Random(world.program.seed, 100 + index);
  }

  get now(): number {
    return Math.max(this.world.scheduler.now, this.#thawAt);
  }

  freeze(ms: number): void {
    this.world.trouble(`${this.name} is frozen until ${(this.now + ms).toFixed(1)}`);
    this.#thawAt = this.now + ms;
    this.world.scheduler.at(this.#thawAt, () => this.#thaw());
  }

  schedule(at: number, source: Source, action: () => void): Scheduled {
    const { scheduler } = this.world;
    return scheduler.at(at, () => (scheduler.now < this.#thawAt ? this.#backlog.push({ source, action }) : action()));
  }

  /** The action runs in the async context that set the timer, as a real one does. */
  setTimer(ms: number, action: () => void): VirtualTimer {
    const context = new AsyncResource('VirtualTimer', { requireManualDestroy: true });
    return new VirtualTimer(this, ms, () => context.runInAsyncScope(action)).refresh();
  }

  sleep(ms: number): Promise<void> {
    return new Promise((resolve) => this.schedule(this.now + ms, 'timer', resolve));
  }

  #thaw(): void {
    if (this.world.scheduler.now < this.#thawAt) return;
    const backlog = this.#backlog.splice(0);
    // Which come first depends on the phase that the event loop stopped in.
    const first = this.random.pick<Source>(['timer', 'socket']);
    backlog.sort((one, other) => Number(other.source === first) - Number(one.source === first));
    for (const { source, action } of backlog) this.schedule(this.now, source, action);
  }
}
