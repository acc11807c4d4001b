import type { Readable } from 'node:stream';
import type { DataSource, QueryRunner, ReplicationMode } from 'typeorm';
import type { AutocommitStatement, DatabaseHost, StatementSession } from '../../contracts/host';
import { isUnanswered } from '../../sql/dialects';
import { fitsInTransaction, isCommit, isRead, isRollback } from '../../sql/statement-text';
import { LATE_WORK_MS } from '../../support/limits';
import { deferred, settlesWithin, start, type Wait } from '../../support/promises';
import { WaitGroup } from '../../support/wait-group';
import { emitUnderReadersLock } from '../base/row-events';
import { endOrAbandonment, RunningStatement, type Stoppable } from '../base/running-statement';
import { beginsInVain, effectsOf } from '../base/statements';
import { writesIn, type Session, type Source } from './driver';
import { DriverQueue } from './driver-queue';
import { OpenStream } from './open-stream';
import { admitUngated, isSendingAdmitted } from './passes';
import { refuseReplica } from './replica';
import { asRunner, BY_LIBRARY, clientOf, linkOf, runnerOf, type Runner } from './runner';
import type { Place } from './send-order';
import { admitOnPooled, distrustConnection, OwnSession } from './session-status';
import { checkAfterSubscribers } from './subscribers';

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

/** On SQLite, the runner of every operation is the user's own too. */
export function isPooled(runner: Runner, { driver }: Source): boolean {
  return temporary.has(runner) && !driver.singleConnection;
}

/** Or on its way to being so. */
function isConnected(runner: Runner): boolean {
  const state = runner as { databaseConnection?: unknown; databaseConnectionPromise?: unknown };
  return runner.isReleased || Boolean(state.databaseConnection ?? state.databaseConnectionPromise);
}

function stoppable(runner: Runner, { driver }: Source, markUnfit: () => void): Stoppable {
  let opened: Session | undefined;
  const open = (): Session => (opened ??= driver.open(runner, undefined));
  const session = (): StatementSession => ({ control: open().control, interrupt: async () => open().interrupt?.() });
  return { borrowed: temporary.has(runner), session, markUnfit, close: () => open().destroy?.() };
}

function endOfStream(stream: unknown, runner: Runner): Promise<unknown> {
  const released = deferred();
  const { release } = runner;
  runner.release = () => (released.resolve(), release.call(runner));
  return endOrAbandonment(new OpenStream(stream as Readable).ended, released.promise);
}

/**
 * Under a lock, passes the statements of a runner that has no transaction of the library through the host. `abandon`
 * hears of the release, and says whether that leaves a transaction open. `takePlace` is asked as each statement comes.
 */
export function checkStatements(
  runner: Runner,
  source: Source,
  isInTransaction: () => boolean,
  abandon: () => boolean,
  takePlace: () => Place,
): void {
  const hostOf = source.host;
  const { connect, query, stream, release } = runner;
  /** After a refusal, the user's clean-up may not have reached the session, or a cancellation may be on its way. */
  let state: 'unchecked' | 'checked' | 'unfit' = 'unchecked';
  const noteRefusal = (error: unknown): never => {
    if (!temporary.has(runner)) state = 'unfit';
    throw error;
  };
  /** The driver runs the first, and the others wait in its queue. */
  const sent: RunningStatement[] = [];
  const unanswered = new WaitGroup();
  const { status } = source.driver;
  const queue = status && new DriverQueue(runner, status);
  const awaitDriver = (own: RunningStatement): Wait => queue?.drained(sent.some((other) => other !== own));
  let session: OwnSession | undefined;
  const ownSession = (): OwnSession | undefined => status && (session ??= new OwnSession(runner, status));
  const admitOnSession = async (sql: string, inTransaction: boolean, host: DatabaseHost): Promise<void> => {
    if (isRead(sql)) await refuseReplica(runner, host);
    if (inTransaction || !status || runner.isReleased) return;
    if (temporary.has(runner)) await admitOnPooled(runner, status, sql);
    else await ownSession()?.admit(sql, host);
  };
  const checked = <T>(sql: string, sendNow: () => Promise<T>, sendOn?: (other: Runner) => Promise<T>): Promise<T> => {
    const place = takePlace();
    const link = linkOf(runner);
    if (link) place.leave();
    // A method that was bound before the transaction was joined comes here past the gate.
    if (link && !isSendingAdmitted(runner)) return start(() => (admitUngated(runner, link, sql, hostOf()), sendNow()));
    if (link) return sendNow();
    const handOver = (): Promise<T> => (place.leave(), sendNow());
    const send = (): Promise<T> => session?.follow(sql, handOver) ?? handOver();
    const inTransaction = isInTransaction();
    const host = hostOf();
    if (!host?.checksStatements() || isRollback(sql)) return place.ahead()?.then(send) ?? send();
    const refusal = isPooled(runner, source) && !runner.isTransactionActive && host.isUnderLock() && beginsInVain(sql);
    if (refusal) return Promise.reject(refusal);
    const movable = sendOn && temporary.has(runner) && !runner.isTransactionActive && fitsInTransaction(sql);
    // A BEGIN around the write would take in the statements of subscribers, and change what the session shows.
    const commitsItself = !inTransaction && !source.driver.singleConnection;
    const running = new RunningStatement(
      sql,
      stoppable(runner, source, () => (state = 'unfit')),
      commitsItself,
    );
    const { cancellation } = running;
    if (state === 'unchecked') state = 'checked';
    const writes = host.isUnderLock() && writesIn(source.driver, sql);
    if (writes && inTransaction) ownSession()?.noteWrite(host);
    let admitted = false;
    const checkAndSend: AutocommitStatement<T>['send'] = async (admit, recheck) => {
      if (!runner.isReleased) await connect.call(runner);
      if (host.isUnderLock()) await admitOnSession(sql, inTransaction, host);
      const stores = host.isUnderLock() && (cancellation !== undefined || isCommit(sql));
      // This keeps the keys for a write, however long it then waits.
      await admit();
      const ahead = place.ahead();
      if (ahead) await ahead;
      const busy = stores ? awaitDriver(running) : undefined;
      if (busy) await busy;
      if (stores && (ahead ?? busy)) await admit();
      admitted = true;
      const endOf = sendOn ? undefined : (rows: T): Promise<unknown> => endOfStream(rows, runner);
      const sendInTurn = (): Promise<T> =>
        (writes && recheck && source.driver.recheckInTurn?.(runner, recheck, send)) || send();
      const admitLate = (): Promise<void> => Promise.resolve(awaitDriver(running)).then(admit).catch(noteRefusal);
      const answer = stores ? checkAfterSubscribers(runner, { sql, admit: admitLate }, sendInTurn) : sendInTurn();
      sent.push(running);
      const result = await running.follow(answer, endOf).finally(() => sent.splice(sent.indexOf(running), 1));
      if (writes && status?.seemsOpen(runner, sendOn && result)) session?.noteWrite(host);
      return result;
    };
    const answer = host.autocommit({
      ...effectsOf(sql),
      connected: () => isConnected(runner),
      session: () => (status && sent[0] === running && !runner.isReleased ? running.session() : undefined),
      cancellation,
      isRunning: () => (status ? running.isRunning() : undefined),
      mayLandAfter: (error) => (cancellation ? running.unanswered : admitted && isCommit(sql) && isUnanswered(error)),
      send: checkAndSend,
      sendIn: movable ? (link) => sendOn(runnerOf(link)) : undefined,
    });
    unanswered.add();
    return answer
      .finally(() => unanswered.done())
      .catch((error: unknown) => (admitted ? Promise.reject(error) : noteRefusal(error)));
  };
  const releaseNow = (): Promise<void> => {
    if (!clientOf(runner) || runner.isReleased || source.driver.singleConnection) return release.call(runner);
    const leftOpen = abandon();
    if (leftOpen || !temporary.has(runner)) distrustConnection(runner);
    const giveBack = (unfit: boolean): Promise<void> => {
      // TypeORM does not roll back, and the connection's next user would commit what is open, with no key.
      if (unfit && !runner.isReleased) source.driver.open(runner, undefined).destroy?.();
      return release.call(runner);
    };
    const unfit = state === 'unfit' || (leftOpen && state === 'checked');
    return session?.isAbandoned()?.then((open) => giveBack(open || unfit)) ?? giveBack(unfit);
  };
  Object.assign<Runner, Partial<Runner>>(runner, {
    query(...args) {
      const answer = checked(
        args[0],
        () => query.apply(runner, args),
        (other) => other.query(...args),
      );
      session?.expect(args[0], answer);
      return answer;
    },
    // A statement that it has accepted may still be waiting for its check.
    release: () =>
      unanswered.count > 0 && status
        ? settlesWithin(unanswered.drained(), LATE_WORK_MS).then(releaseNow)
        : releaseNow(),
    connect(by?: symbol) {
      const host = by === BY_LIBRARY || isConnected(runner) || temporary.has(runner) ? undefined : hostOf();
      const spare = host?.awaitSpareConnection?.();
      const connected = spare ? spare.then(() => connect.call(runner)) : connect.call(runner);
      // A transaction that the user now begins through the driver is younger than the lock.
      return host?.isUnderLock()
        ? connected.then((client) => admitOnSession('', false, host).then(() => client))
        : connected;
    },
    stream: (...args) => checked(args[0], async () => emitUnderReadersLock(await stream.apply(runner, args), hostOf)),
  });
}
