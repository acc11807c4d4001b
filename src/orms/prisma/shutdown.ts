// `$disconnect()` makes Prisma send a ROLLBACK, even between two statements of a request, or just before a COMMIT.
import type { TransactionLink } from '../../contracts/connection';
import { DISCONNECT_MS } from '../../support/limits';
import { ignore, settlesWithin } from '../../support/promises';
import { WaitGroup } from '../../support/wait-group';
import { disconnected, type PrismaConnection } from './connection';
import type { Client } from './internals';

/** Has the library end its own transactions before the engine stops. */
export class Shutdown {
  readonly #links = new Set<{ link?: TransactionLink }>();
  readonly #open = new WaitGroup();
  /** Those that nobody else awaits. A Rust engine that is stopping would take no more of their requests. */
  readonly #rollbacks = new WaitGroup();
  #stopping: Promise<void> | undefined;

  constructor({ _engine: engine }: Client) {
    const stop = engine.stop.bind(engine);
    const endAndStop = async (): Promise<void> => {
      for (const { link } of [...this.#links]) link?.broken(disconnected());
      if (this.#open.count > 0) await settlesWithin(this.#open.drained(), DISCONNECT_MS);
      if (this.#rollbacks.count > 0) await this.#rollbacks.drained();
      return stop();
    };
    engine.stop = () => (this.#stopping ??= endAndStop().finally(() => (this.#stopping = undefined)));
  }

  /** During a stop it waits, and then connects the client again, as any query would. */
  connect(open: () => Promise<PrismaConnection>): Promise<PrismaConnection> {
    const opened = this.#stopping?.catch(ignore).then(open) ?? open();
    return opened.then((connection) => this.#follow(connection));
  }

  #follow(connection: PrismaConnection): PrismaConnection {
    const { bind, release } = connection;
    const entry: { link?: TransactionLink } = {};
    this.#links.add(entry);
    this.#open.add();
    connection.bind = (link) => {
      bind.call(connection, (entry.link = link));
      if (this.#stopping) queueMicrotask(() => this.#links.has(entry) && link.broken(disconnected()));
    };
    connection.release = (dirty) => {
      if (this.#links.delete(entry)) this.#open.done();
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
