// `$disconnect()` makes Prisma send a ROLLBACK, even between two statements of a request, or just before a COMMIT.
import { ignore } from '../../support/promises';
import { Signal } from '../../support/signal';
import { Shutdown, type InUse } from '../base/shutdown';
import { disconnected, type Driver, type PrismaConnection } from './connection';
import type { Client } from './internals';

/** The same driver, whose transactions end before the engine stops. */
export function endingBeforeDisconnect(driver: Driver, { _engine: engine }: Client): Driver {
  const shutdown = new Shutdown(disconnected);
  const stop = engine.stop.bind(engine);
  // A pool that has ended may never answer those who were waiting for it.
  let stopped = new Signal();
  const noteStopped = (): void => {
    stopped.raise(disconnected());
    stopped = new Signal();
  };
  engine.stop = () => shutdown.before(() => stop().finally(noteStopped));
  const connect = (): Promise<PrismaConnection> => {
    // It then connects the client again, as any query would.
    if (shutdown.underWay) return shutdown.underWay.catch(ignore).then(connect);
    const opened = driver.connect().then((connection) => follow(connection, shutdown.add()));
    return stopped.race(opened).catch((error: unknown) => {
      opened.then((late) => late.release(false)).catch(ignore);
      throw error;
    });
  };
  return { ...driver, connect };
}

function follow(connection: PrismaConnection, use: InUse): PrismaConnection {
  const { bind, release } = connection;
  connection.bind = (link) => (bind.call(connection, link), use.bind(link));
  connection.release = (dirty) => {
    const released = release.call(connection, dirty);
    // A Rust engine that is stopping would take no more requests of a rollback.
    use.release(connection.rollingBack ?? released);
    return released;
  };
  return connection;
}
