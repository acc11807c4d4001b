import { expect } from 'chai';
import { withTransaction } from 'locked-transactional';
import { Barrier, incrementIn, until } from '../../../support/race';
import type { Peer } from '../../../support/peer';
import type { Stack } from '../../../support/stack';
import { openSession, type Session } from '../../../sql/raw-session';

export const POOL_SIZE = 5;
/** Short, since tests wait for them to pass, but far above a pause of a busy machine. */
export const LEASE_MS = 600;
export const TIMEOUT_MS = 400;

export const NEW = { propagation: 'REQUIRES_NEW' } as const;
/** The ways in which a child leaves its parent's transaction. */
export const CHILDREN = ['REQUIRES_NEW', 'NOT_SUPPORTED'] as const;

/** What the call under test adds to its counter. A rival adds 1, so the sum shows whose write is stored. */
export const AMOUNT = 10;

const GUARD_WAITERS = {
  postgres: "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted",
  mysql: "SELECT count(*) FROM information_schema.processlist WHERE state = 'User lock'",
};

export interface Rival {
  /** Fails unless the rival got in only after AMOUNT had been stored. */
  expectKeptOut(): Promise<void>;
}

/** Reads the counter, and returns the write that would lose any update made in between. */
export async function prepareSale({ rows }: Stack, key: string): Promise<() => Promise<unknown>> {
  const seen = (await rows.read(key))!;
  return () => rows.update(key, seen + AMOUNT);
}

/** A stack, another process and an outside view of the database, for the tests of the surrounding `describe`. */
export class Scene {
  /** Needs no connection of the pool. */
  outsider!: Session;
  readonly #cleanUps: (() => unknown)[] = [];

  constructor(
    readonly stack: Stack,
    readonly peer: Peer,
  ) {
    before(async () => void (this.outsider = await openSession(stack.options.dialect, stack.options.url!)));
    afterEach(async () => {
      for (const cleanUp of this.#cleanUps.splice(0).reverse()) await cleanUp();
    });
    after(() => this.outsider?.close());
  }

  afterTest(cleanUp: () => unknown): void {
    this.#cleanUps.push(cleanUp);
  }

  /** It opens after the test, so that one failure does not hold up the rest. */
  barrier(): Barrier {
    const barrier = new Barrier();
    this.afterTest(() => barrier.open());
    return barrier;
  }

  /** Has the other process increment the counter, and resolves once it waits at the guard or has got through. */
  async challenge(key: string): Promise<Rival> {
    const { stack } = this;
    // The lease would hide a gap in the guard.
    const leases = await stack.redis?.del(`mutex:${key}`);
    const seen = incrementIn(this.peer, key);
    let ended = false;
    void Promise.allSettled([seen]).then(() => (ended = true));
    await until('the rival waits or has got through', async () => ended || (await this.#isGuardAwaited()));
    return {
      async expectKeptOut() {
        expect(await seen, 'what the rival read').to.equal(AMOUNT);
        expect(await stack.rows.read(key), 'the counter').to.equal(AMOUNT + 1);
        if (stack.redis) expect(leases, 'the leases that stood when the rival came').to.equal(1);
      },
    };
  }

  /** Resolves, once the other process holds the key, with the function that frees it. */
  async holdInPeer(key: string): Promise<() => Promise<void>> {
    const { peer } = this;
    const holder = peer.run(
      ({ withLockedTransaction, pause }, key) => withLockedTransaction(key, () => pause(key)),
      key,
    );
    await Promise.race([peer.reached(key), holder]);
    const release = () => (peer.resume(key), holder);
    this.afterTest(release);
    return release;
  }

  /** Resolves once a call waits for a key that another process holds. */
  untilAwaited(key: string): Promise<void> {
    const { redis } = this.stack;
    return until('a call waits for the key', () =>
      redis ? redis.zcard(`mutex-queue:${key}`) : this.#isGuardAwaited(),
    );
  }

  /** Resolves, once that many connections are in transactions, with the function that ends them. */
  async occupyConnections(count: number): Promise<() => Promise<unknown>> {
    const barriers = Array.from({ length: count }, () => this.barrier());
    const calls = Promise.all(barriers.map(({ pass }) => withTransaction(pass)));
    await Promise.race([Promise.all(barriers.map(({ reached }) => reached)), calls]);
    return () => (barriers.forEach((barrier) => barrier.open()), calls);
  }

  async #isGuardAwaited(): Promise<boolean> {
    const family = this.stack.options.dialect === 'postgres' ? 'postgres' : 'mysql';
    return Number(await this.outsider.value(GUARD_WAITERS[family])) > 0;
  }
}
