import type { Lease, LeaseObserver, LeaseRequest, LeaseTicket, LockStore, WaitBoard } from 'locked-transactional';
import type { SimulatedProcess } from './process';
import { cancel, type Scheduled } from './scheduler';
import type { Loss, World } from './world';

/** One request, from the queue to the end of its lease. */
interface Claim extends LeaseRequest {
  readonly client: StoreClient;
  readonly grant: () => void;
  expiresAt: number;
  expiry?: Scheduled;
  loss?: Loss;
  givenBack?: boolean;
}

/** The lock store's server: leases that expire, handed on in the order of requests. */
export class StoreServer {
  readonly notes = new Map<string, Record<string, string>>();
  /** The first claim of a key has the lease. */
  readonly #queues = new Map<string, Claim[]>();
  readonly #expired: Claim[] = [];

  constructor(private readonly world: World) {}

  /** False if the key is busy. */
  request(claim: Claim): boolean {
    const queue = this.#queue(claim.key);
    const free = queue.length === 0;
    if (free || !claim.once) queue.push(claim);
    if (free) this.#grant(claim);
    return free;
  }

  renew(claim: Claim): boolean {
    if (this.#queue(claim.key)[0] !== claim) return false;
    cancel(claim.expiry);
    claim.expiresAt = this.world.scheduler.now + claim.leaseMs;
    claim.expiry = this.world.scheduler.at(claim.expiresAt, () => {
      this.#expired.push(claim);
      this.#lose(claim, 'expires');
    });
    return true;
  }

  remove(claim: Claim, how = 'is released'): void {
    const queue = this.#queue(claim.key);
    const index = queue.indexOf(claim);
    if (index >= 0) queue.splice(index, 1);
    if (index !== 0) return;
    cancel(claim.expiry);
    this.world.log?.('store', `${claim.client.process.name}'s lease on ${claim.key} ${how}`);
    if (queue.length > 0) this.#grant(queue[0]);
  }

  /** As a failover does: the holder is not told. */
  forget(key: string): void {
    const [holder] = this.#queue(key);
    if (!holder) return;
    this.world.trouble(`the store forgets ${key}`);
    this.#lose(holder, 'is lost');
  }

  leftovers(): string[] {
    // Only a fault excuses a lease that ran out and was never given back.
    const forgotten = this.world.troubled ? [] : this.#expired.filter(({ givenBack }) => !givenBack);
    return [...this.#queues.values(), forgotten]
      .flat()
      .map(({ client, key }) => `${client.process.name}'s lease on ${key}, or its request for one`);
  }

  #queue(key: string): Claim[] {
    if (!this.#queues.has(key)) this.#queues.set(key, []);
    return this.#queues.get(key)!;
  }

  #grant(claim: Claim): void {
    this.world.log?.('store', `${claim.client.process.name} gets the lease on ${claim.key}`);
    this.renew(claim);
    claim.grant();
  }

  #lose(claim: Claim, how: string): void {
    const { key, client, expiresAt } = claim;
    const at = this.world.scheduler.now;
    claim.loss = { key, process: client.process.index, cause: 'lease ended', at, knownAt: expiresAt };
    this.world.losses.push(claim.loss);
    this.remove(claim, how);
  }
}

/** One process's socket to the store. Messages keep their order in each direction. */
export class StoreClient implements LockStore {
  readonly waits: WaitBoard;
  readonly #latency: () => number;
  #lastArrival = 0;
  #lastReply = 0;

  constructor(
    private readonly server: StoreServer,
    readonly process: SimulatedProcess,
  ) {
    this.#latency = process.world.latency(200 + process.index);
    const { notes } = server;
    this.waits = {
      post: (key, id, note) => this.#ask(() => notes.set(key, { ...notes.get(key), [id]: note })),
      remove: (key, id) => this.#ask(() => delete notes.get(key)?.[id]),
      read: (key) => this.#ask(() => ({ ...notes.get(key) })),
    };
  }

  request(request: LeaseRequest, observer: LeaseObserver): LeaseTicket {
    let state: 'asking' | 'granted' | 'cancelled' = 'asking';
    const grant = (): void => {
      const lease = this.#lease(claim);
      this.#reply(() => {
        if (state !== 'asking') return;
        state = 'granted';
        observer.granted(lease);
      });
    };
    const claim: Claim = { ...request, client: this, grant, expiresAt: 0 };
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
    return {
      validUntil: claim.expiresAt,
      renew: async () => {
        const renewed = await this.#ask(() => this.server.renew(claim));
        if (!renewed && claim.loss) claim.loss.knownAt = Math.min(claim.loss.knownAt, this.process.now);
        return renewed;
      },
      release: () => {
        claim.givenBack = true;
        return this.#ask(() => this.server.remove(claim));
      },
    };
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
