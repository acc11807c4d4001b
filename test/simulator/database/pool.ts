import type { SimulatedProcess } from '../world/process';
import { cancel, type Scheduled } from '../world/scheduler';
import { SELF_WAIT_MS } from '../world/world';
import type { Server } from './server';
import { Socket } from './socket';

class PoolError extends Error {
  override readonly name = 'PoolError';
}

interface Waiter {
  resolve(socket: Socket): void;
  reject(error: Error): void;
  watchdog?: Scheduled;
}

/** A bounded pool, which serves in order and has no time limit of its own. */
export class Pool {
  readonly inUse = new Set<Socket>();
  #idle: Socket[] = [];
  readonly #waiters: Waiter[] = [];
  #opened = 0;

  constructor(
    private readonly server: Server,
    private readonly process: SimulatedProcess,
    /** Whether a transaction of this process awaits work that needs a second connection. That may hang by design. */
    private readonly waitsForItself: () => boolean,
  ) {}

  take(): Promise<Socket> {
    return new Promise((resolve, reject) => {
      const waiter = { resolve, reject };
      this.#waiters.push(waiter);
      this.#serve();
      if (this.#waiters.length === 0) return;
      this.server.world.log?.(this.process.name, 'waits for the pool', this.process.now);
      this.#watch(waiter);
    });
  }

  giveBack(socket: Socket, dirty: boolean): void {
    const { world } = this.server;
    world.log?.(this.process.name, `${dirty ? 'destroys' : 'gives back'} db${socket.session.id}`, this.process.now);
    this.inUse.delete(socket);
    socket.onBroken = undefined;
    if (dirty) socket.destroy();
    else {
      const left = socket.busy ? [] : socket.session.leftovers();
      if (left.length > 0) world.fail('left held', `db${socket.session.id} went back to the pool with ${left}`);
      this.#idle.push(socket);
    }
    this.#serve();
  }

  leftovers(): string[] {
    return [
      ...[...this.inUse].map(({ session }) => `the connection db${session.id}`),
      ...this.#idle.flatMap(({ session }) => session.leftovers().map((what) => `${what} on db${session.id}`)),
    ];
  }

  #serve(): void {
    this.#idle = this.#idle.filter(({ broken }) => !broken);
    while (this.#waiters.length > 0 && this.inUse.size < this.server.world.program.poolSize) {
      const { resolve, watchdog } = this.#waiters.shift()!;
      const { process } = this;
      const reused = this.#idle.pop();
      const socket = reused ?? new Socket(this.server, process, process.index * 100 + ++this.#opened);
      cancel(watchdog);
      this.inUse.add(socket);
      if (reused) resolve(socket);
      else process.schedule(process.now + process.world.program.latencyMs, 'socket', () => resolve(socket));
    }
  }

  #watch(waiter: Waiter): void {
    const { world } = this.server;
    waiter.watchdog = this.process.schedule(this.process.now + SELF_WAIT_MS, 'timer', () => {
      if (!this.#waiters.includes(waiter)) return;
      if (!this.waitsForItself()) return this.#watch(waiter);
      world.trouble(`${this.process.name} seems to wait for a pool that its own callers have filled`);
      this.#waiters.splice(this.#waiters.indexOf(waiter), 1);
      waiter.reject(new PoolError('No connection came.'));
    });
  }
}
