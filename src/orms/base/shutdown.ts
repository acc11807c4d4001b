import type { TransactionLink } from '../../contracts/connection';
import { DISCONNECT_MS } from '../../support/limits';
import { settlesWithin } from '../../support/promises';
import { Signal } from '../../support/signal';
import { WaitGroup } from '../../support/wait-group';

/** A connection that the library has not released. */
export interface InUse {
  bind(link: TransactionLink): void;
  /** `ending` is what the connection has yet to send. */
  release(ending?: void | Promise<void>): void;
}

interface Entry {
  link: TransactionLink | undefined;
  readonly released: Signal;
}

/** For an ORM that cuts its connections off when it stops. The library ends its transactions first, in its own order. */
export class Shutdown {
  readonly #entries = new Set<Entry>();
  readonly #endings = new WaitGroup();
  #stopping: Promise<void> | undefined;

  constructor(private readonly cause: () => Error) {}

  get underWay(): Promise<void> | undefined {
    return this.#stopping;
  }

  before(stop: () => Promise<void>): Promise<void> {
    return (this.#stopping ??= this.#endTransactionsAnd(stop).finally(() => (this.#stopping = undefined)));
  }

  add(): InUse {
    const entry: Entry = { link: undefined, released: new Signal() };
    const done = (): void => this.#endings.done();
    this.#entries.add(entry);
    return {
      bind: (link) => {
        entry.link = link;
        if (this.#stopping) queueMicrotask(() => entry.released.raised || link.closing?.(this.cause()));
      },
      release: (ending) => {
        this.#entries.delete(entry);
        entry.released.raise();
        if (!ending) return;
        this.#endings.add();
        ending.then(done, done);
      },
    };
  }

  async #endTransactionsAnd(stop: () => Promise<void>): Promise<void> {
    const releases = [...this.#entries].map(({ link, released }) => {
      const ended = new Promise((resolve) => released.listen(resolve));
      link?.closing?.(this.cause());
      // A COMMIT on another connection may need a guard for longer than any limit.
      return link?.hasKeys?.() ? ended : settlesWithin(ended, DISCONNECT_MS);
    });
    if (releases.length > 0) await Promise.all(releases);
    if (this.#endings.count > 0) await this.#endings.drained();
    return stop();
  }
}
