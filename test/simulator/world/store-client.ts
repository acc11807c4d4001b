import type {
  FoundLease,
  Lease,
  LeaseObserver,
  LeaseRequest,
  LeaseTicket,
  LockStore,
  WaitBoard,
} from 'locked-transactional';
import { NAME_OF_KEY } from '../database/server';
import { parseKey, SEMAPHORES } from '../programs/program';
import type { SimulatedProcess } from './process';
import type { Claim, StoreServer } from './store-server';

const semaphoreOf = (name: string): string => SEMAPHORES.find((key) => parseKey(key).name === name)!;

/** One process's socket to the store. Messages keep their order in each direction. */
export class StoreClient implements LockStore {
  readonly waits: WaitBoard;
  readonly share: LockStore['share'];
  readonly permit: LockStore['permit'];
  readonly #latency: () => number;
  #lastArrival = 0;
  #lastReply = 0;
  #requests = 0;

  constructor(
    private readonly server: StoreServer,
    readonly process: SimulatedProcess,
  ) {
    const latency = process.world.latency(200 + process.index);
    this.#latency = process.world.program.farFromStore === process.index ? () => 30 * latency() : latency;
    const { notes } = server;
    this.waits = {
      post: (key, id, note) => this.#ask(() => notes.set(key, { ...notes.get(key), [id]: note })),
      remove: (key, id) => this.#ask(() => delete notes.get(key)?.[id]),
      read: (key) => this.#ask(() => ({ ...notes.get(key) })),
    };
    if (process.world.program.exclusiveStore) return;
    this.share = (request, observer) => this.#request(request, request.key, Infinity, observer);
    this.permit = (request, permits, observer) => this.#request(request, semaphoreOf(request.key), permits, observer);
  }

  request(request: LeaseRequest, observer: LeaseObserver): LeaseTicket {
    return this.#request(request, NAME_OF_KEY.get(request.key)!, 1, observer);
  }

  findLeases(key: string, of: 'lock' | 'semaphore'): Promise<FoundLease[]> {
    const { server } = this;
    const describe = (claim: Claim): FoundLease => ({
      id: claim.id,
      guarded: claim.guarded,
      holder: { host: 'simulator', pid: 1000 + claim.process.index, method: claim.method, heldMs: 0 },
      revoke: () => this.#ask(() => (claim.revoked = true)),
      free: () => this.#ask(() => server.takeAway(claim, 'is freed')),
    });
    return this.#ask(() => server.holdersOf(of === 'lock' ? NAME_OF_KEY.get(key)! : semaphoreOf(key)).map(describe));
  }

  #request(request: LeaseRequest, key: string, limit: number, observer: LeaseObserver): LeaseTicket {
    let state: 'asking' | 'granted' | 'cancelled' = 'asking';
    const grant = (): void => {
      const lease = this.#lease(claim);
      this.#reply(() => {
        if (state !== 'asking') return;
        state = 'granted';
        observer.granted(lease);
      });
    };
    const id = `${this.process.name}:${++this.#requests}`;
    const claim: Claim = { ...request, key, limit, id, process: this.process, grant, expiresAt: 0 };
    this.#send(() => {
      if (!this.server.request(claim)) this.#reply(() => state === 'asking' && observer.busy());
    });
    return {
      cancel: () => {
        if (state !== 'asking') return;
        state = 'cancelled';
        claim.givenBack = true;
        this.#send(() => this.server.remove(claim));
      },
    };
  }

  #lease(claim: Claim): Lease {
    const lease = {
      validUntil: claim.expiresAt,
      revoked: false,
      renew: async (ms?: number) => {
        const [renewed, revoked] = await this.#ask(() => [this.server.renew(claim, ms), this.server.isRevoked(claim)]);
        lease.revoked = revoked;
        if (!renewed && claim.loss) claim.loss.knownAt = Math.min(claim.loss.knownAt, this.process.now);
        return renewed;
      },
      release: () => {
        claim.givenBack = true;
        return this.#ask(() => this.server.remove(claim));
      },
    };
    return lease;
  }

  #ask<T>(command: () => T): Promise<T> {
    return new Promise((resolve) =>
      this.#send(() => {
        const answer = command();
        this.#reply(() => resolve(answer));
      }),
    );
  }

  #send(action: () => void): void {
    this.#lastArrival = Math.max(this.#lastArrival, this.process.now + this.#latency());
    this.process.world.scheduler.at(this.#lastArrival, action);
  }

  #reply(action: () => void): void {
    this.#lastReply = Math.max(this.#lastReply, this.process.world.scheduler.now + this.#latency());
    this.process.schedule(this.#lastReply, 'socket', action);
  }
}
