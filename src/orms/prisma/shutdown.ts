// `$disconnect()` makes Prisma send a ROLLBACK, even between two statements of a request, or just before a COMMIT.
import type { TransactionLink } from '../../contracts/connection';
import { DISCONNECT_MS } from '../../support/limits';
import { ignore, settlesWithin } from '../../support/promises';
import { Signal } from '../../support/signal';
import { WaitGroup } from '../../support/wait-group';
import { disconnected, type PrismaConnection } from './connection';
import type { Client } from './internals';

/** A connection that the library has not released. */
interface InUse {
  link: TransactionLink | undefined;
  readonly released: Signal;
}

/** Has the library end its own transactions before the engine stops. */
export class Shutdown {
  readonly #inUse = new Set<InUse>();
  /** A Rust engine that is stopping would take no more of their requests. */
  readonly #rollbacks = new WaitGroup();
  #stopping: Promise<void> | undefined;
  /** A pool that has ended may never answer those who were waiting for it. */
  #stopped = new Signal();

  constructor({ _engine: engine }: Client) {
    const stop = engine.stop.bind(engine);
    engine.stop = () => (this.#stopping ??= this.#endTransactionsAnd(stop).finally(() => this.#noteStopped()));
  }

  /** During a stop it waits, and then connects the client again, as any query would. */
  connect(open: () => Promise<PrismaConnection>): Promise<PrismaConnection> {
    if (this.#stopping) return this.#stopping.catch(ignore).then(() => this.connect(open));
    const opened = open().then((connection) => this.#follow(connection));
    return this.#stopped.race(opened).catch((error: unknown) => {
      opened.then((late) => late.release(false)).catch(ignore);
      throw error;
    });
  }

  async #endTransactionsAnd(stop: () => Promise<void>): Promise<void> {
    const endings = [...this.#inUse].map(({ link, released }) => {
      const ended = new Promise((resolve) => released.listen(resolve));
      link?.broken(disconnected());
      // A method with no key is not given up on, and may be the one that disconnects. A guard may outlast any limit.
      return link?.hasKeys?.() ? ended : settlesWithin(ended, DISCONNECT_MS);
    });
    if (endings.length > 0) await Promise.all(endings);
    if (this.#rollbacks.count > 0) await this.#rollbacks.drained();
    return stop();
  }

  #noteStopped(): void {
    const stopped = this.#stopped;
    this.#stopping = undefined;
    this.#stopped = new Signal();
    stopped.raise(disconnected());
  }

  #follow(connection: PrismaConnection): PrismaConnection {
    const { bind, release } = connection;
    const use: InUse = { link: undefined, released: new Signal() };
    this.#inUse.add(use);
    connection.bind = (link) => {
      bind.call(connection, (use.link = link));
      if (this.#stopping) queueMicrotask(() => use.released.raised || link.broken(disconnected()));
    };
    connection.release = (dirty) => {
      this.#inUse.delete(use);
      use.released.raise();
      const released = release.call(connection, dirty);
      const ending = connection.rollingBack ?? released;
      if (ending) this.#awaitRollback(ending);
      return released;
    };
    return connection;
  }

  #awaitRollback(ending: Promise<void>): void {
    const done = (): void => this.#rollbacks.done();
    this.#rollbacks.add();
    ending.then(done, done);
  }
}
