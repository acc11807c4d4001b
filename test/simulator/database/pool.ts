import type { SimulatedProcess } from '../world/process';
import type { Server } from './server';
import { Socket } from './socket';

/** A bounded pool, which serves in order and has no time limit of its own. */
export class Pool {
  readonly inUse = new Set<Socket>();
  #idle: Socket[] = [];
  readonly #waiters: ((socket: Socket) => void)[] = [];
  #opened = 0;

  constructor(
    private readonly server: Server,
    private readonly process: SimulatedProcess,
  ) {}

  /** A connection that has yet to be opened counts, so that the lease sometimes comes first. */
  get hasRoom(): boolean {
    return this.inUse.size < this.server.world.program.poolSize;
  }

  take(): Promise<Socket> {
    return new Promise((resolve) => {
      this.#waiters.push(resolve);
      this.#serve();
      if (this.#waiters.length > 0) this.server.world.log?.(this.process.name, 'waits for the pool', this.process.now);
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
      const resolve = this.#waiters.shift()!;
      const { process } = this;
      const reused = this.#idle.pop();
      const socket = reused ?? new Socket(this.server, process, process.index * 100 + ++this.#opened);
      this.inUse.add(socket);
      if (reused) resolve(socket);
      else process.schedule(process.now + process.world.program.latencyMs, 'socket', () => resolve(socket));
    }
  }
}
