import type { TransactionLink } from '../../contracts/connection';
import type { DatabaseHost } from '../../contracts/host';

/** The configurations that use one ORM object, which is patched once however many there are. */
export class Hosts {
  readonly #attached: DatabaseHost[] = [];
  #last: DatabaseHost | undefined;

  /** The newest one that is open. A method that was given up on can outlive them all, and must stay under its checks. */
  get inCharge(): DatabaseHost | undefined {
    const last = this.#last;
    return this.#attached.at(-1) ?? (last?.checksStatements() || last?.current() ? last : undefined);
  }

  /** The newest one, which still tells of the calling code after it has closed. */
  get last(): DatabaseHost | undefined {
    return this.#last;
  }

  attach(host: DatabaseHost): () => void {
    this.#attached.push((this.#last = host));
    return () => void this.#attached.splice(this.#attached.indexOf(host), 1);
  }

  current(): TransactionLink | undefined {
    return this.#last?.current();
  }

  /** See `DatabaseHost.detach`. */
  detach<T>(work: () => T): T {
    return this.#last?.detach ? this.#last.detach(work) : work();
  }

  /** Whether a read of the calling code must come from the primary, and from no cache. */
  needsFreshReads(): boolean {
    return this.current() !== undefined || Boolean(this.#last?.isUnderLock());
  }
}

const hostsOfPools = new WeakMap<object, Hosts>();

export function hostsOfPool(pool: object): Hosts {
  const hosts = hostsOfPools.get(pool) ?? new Hosts();
  hostsOfPools.set(pool, hosts);
  return hosts;
}

/** For the pool beneath an ORM. Its own adapter would take the ORM's transactions for the user's, and the reverse. */
export function refuseRoutedPool(pool: object | undefined, owner: string): void {
  if (!pool || !hostsOfPools.has(pool)) return;
  throw new TypeError(
    `The pool of ${owner} has also been given to pgDatabase, drizzleDatabase or kyselyDatabase. Give each its own pool.`,
  );
}
