import type { Readable } from 'node:stream';
import type { DataSource, QueryRunner, ReplicationMode } from 'typeorm';
import { fitsInTransaction, isRollback } from '../../sql/statement-text';
import { deferred } from '../../support/promises';
import { Cancellation, endOrAbandonment, type Stoppable } from '../base/cancellation';
import { emitUnderReadersLock } from '../base/row-events';
import { effectsOf } from '../base/statements';
import type { Session, Source } from './driver';
import { OpenStream } from './open-stream';
import { asRunner, BY_LIBRARY, linkOf, runnerOf, type Runner } from './runner';
import { noteIfUncommitted } from './unseen-transaction';

/** Those that TypeORM makes for one operation. A user's own runner may rely on the state of its session. */
const temporary = new WeakSet<Runner>();

/** A runner for one operation, whose statements may run on any connection. */
export function temporaryRunner(dataSource: DataSource, mode: ReplicationMode = 'master'): QueryRunner {
  return asTemporary(dataSource.createQueryRunner(mode));
}

export function asTemporary(runner: QueryRunner): QueryRunner {
  temporary.add(asRunner(runner));
  return runner;
}

/** Or on its way to being so. */
function isConnected(runner: Runner): boolean {
  const state = runner as { databaseConnection?: unknown; databaseConnectionPromise?: unknown };
  return runner.isReleased || Boolean(state.databaseConnection ?? state.databaseConnectionPromise);
}

function stoppable(runner: Runner, { driver }: Source): Stoppable {
  let session: Session | undefined;
  const open = (): Session => (session ??= driver.open(runner, undefined));
  return { borrowed: temporary.has(runner), cancel: () => open().interrupt?.(), close: () => open().destroy?.() };
}

function endOfStream(stream: unknown, runner: Runner): Promise<unknown> {
  const released = deferred();
  const { release } = runner;
  runner.release = () => (released.resolve(), release.call(runner));
  return endOrAbandonment(new OpenStream(stream as Readable).ended, released.promise);
}

/**
 * Under a lock, passes the statements of a runner that has no transaction of the library through the host. `watch`
 * hears of each, and says whether it is part of a transaction.
 */
export function checkStatements(runner: Runner, source: Source, watch: (sql: string) => boolean): void {
  const hostOf = source.host;
  const { connect, query, stream } = runner;
  const checked = <T>(sql: string, send: () => Promise<T>, sendOn?: (other: Runner) => Promise<T>): Promise<T> => {
    if (linkOf(runner)) return send();
    const inTransaction = watch(sql);
    const host = hostOf();
    if (!host?.checksStatements() || isRollback(sql)) return send();
    const movable = sendOn && temporary.has(runner) && !runner.isTransactionActive && fitsInTransaction(sql);
    // A BEGIN around the write would take in the statements of subscribers, and change what the session shows.
    const commitsItself = !inTransaction && !source.driver.singleConnection;
    const cancellation = commitsItself ? Cancellation.of(sql, stoppable(runner, source)) : undefined;
    return host.autocommit({
      ...effectsOf(sql),
      connected: () => isConnected(runner),
      cancellation,
      mayLandAfter: () => cancellation?.unanswered ?? false,
      async send(admit) {
        if (!runner.isReleased) await connect.call(runner);
        await admit();
        if (!cancellation) return send();
        const result = await cancellation.follow(send(), sendOn ? undefined : (rows) => endOfStream(rows, runner));
        if (sendOn && !temporary.has(runner)) noteIfUncommitted(runner, result, source);
        return result;
      },
      sendIn: movable ? (link) => sendOn(runnerOf(link)) : undefined,
    });
  };
  Object.assign<Runner, Partial<Runner>>(runner, {
    query: (...args) =>
      checked(
        args[0],
        () => query.apply(runner, args),
        (other) => other.query(...args),
      ),
    connect(by?: symbol) {
      const spare =
        by === BY_LIBRARY || isConnected(runner) || temporary.has(runner)
          ? undefined
          : hostOf()?.awaitSpareConnection?.();
      return spare ? spare.then(() => connect.call(runner)) : connect.call(runner);
    },
    stream: (...args) => checked(args[0], async () => emitUnderReadersLock(await stream.apply(runner, args), hostOf)),
  });
}
