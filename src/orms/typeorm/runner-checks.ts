import type { Readable } from 'node:stream';
import type { DatabaseHost, StatementSession } from '../../contracts/host';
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
import { isInTransaction, unjoined } from './hand-started';
import { OpenStream } from './open-stream';
import { admitUngated, isSendingAdmitted } from './passes';
import { isReplica, refuseReplica } from './replica';
import { asQueryRunner, BY_LIBRARY, clientOf, linkOf, runnerOf, type Runner } from './runner';
import type { Place } from './send-order';
import { admitOnPooled, distrustConnection, OwnSession } from './session-status';
import { checkAfterSubscribers } from './subscribers';
import { isPooled, isTemporary } from './temporary-runner';

type Unchecked = Pick<Runner, 'connect' | 'query' | 'stream' | 'release'>;

interface Statement<T> {
  readonly sql: string;
  readonly place: Place;
  readonly send: () => Promise<T>;
  /** Sends it on another runner. A stream has none. */
  readonly sendOn?: (other: Runner) => Promise<T>;
}

/** Under a lock, passes the statements of a runner that has no transaction of the library through the host. */
export class RunnerChecks {
  readonly #unchecked: Unchecked;
  readonly #queue: DriverQueue | undefined;
  /** The statements that it has accepted, and that may still be waiting for their check. */
  readonly #accepted = new WaitGroup();
  /** Those that have passed it. The driver runs the first, and the others wait in its queue. */
  readonly #sent: RunningStatement[] = [];
  /** `unfit`: a refusal may have kept the user's clean-up from the session, or a cancellation may be on its way. */
  #state: 'unchecked' | 'checked' | 'unfit' = 'unchecked';
  #session: OwnSession | undefined;

  constructor(
    private readonly runner: Runner,
    private readonly source: Source,
  ) {
    const { connect, query, stream, release } = runner;
    this.#unchecked = { connect, query, stream, release };
    this.#queue = source.driver.status && new DriverQueue(runner, source.driver.status);
  }

  connect(by?: symbol): Promise<unknown> {
    const { runner } = this;
    const host = by === BY_LIBRARY || isConnected(runner) || isTemporary(runner) ? undefined : this.source.host();
    const connect = (): Promise<unknown> => this.#unchecked.connect.call(runner);
    const spare = isReplica(runner) ? undefined : host?.awaitSpareConnection?.();
    const connected = spare?.then(connect) ?? connect();
    if (!host?.isUnderLock()) return connected;
    // A transaction that the user now begins through the driver is younger than the lock.
    return connected.then((client) => this.#admitOnSession('', false, host).then(() => client));
  }

  query(args: Parameters<Runner['query']>, place: Place): Promise<unknown> {
    const [sql] = args;
    const send = (): Promise<unknown> => this.#unchecked.query.apply(this.runner, args);
    const answer = this.#accept({ sql, place, send, sendOn: (other) => other.query(...args) });
    this.#session?.expect(sql, answer);
    return answer;
  }

  stream(args: Parameters<Runner['stream']>, place: Place): ReturnType<Runner['stream']> {
    const send = async (): ReturnType<Runner['stream']> =>
      emitUnderReadersLock(await this.#unchecked.stream.apply(this.runner, args), this.source.host);
    return this.#accept({ sql: args[0], place, send });
  }

  release(): Promise<void> {
    if (this.#accepted.count === 0 || !this.source.driver.status) return this.#releaseNow();
    return settlesWithin(this.#accepted.drained(), LATE_WORK_MS).then(() => this.#releaseNow());
  }

  #accept<T>(statement: Statement<T>): Promise<T> {
    const { runner, source } = this;
    const { sql, place, send } = statement;
    const host = source.host();
    const link = linkOf(runner);
    if (link) {
      place.leave();
      // A method that was bound before the transaction was joined comes here past the gate.
      return isSendingAdmitted(runner) ? send() : start(() => (admitUngated(runner, link, sql, host), send()));
    }
    if (!host?.checksStatements() || isRollback(sql))
      return place.ahead()?.then(() => this.#handOver(statement)) ?? this.#handOver(statement);
    const refusal = isPooled(runner, source) && !runner.isTransactionActive && host.isUnderLock() && beginsInVain(sql);
    return refusal ? Promise.reject(refusal) : this.#checkAndSend(statement, host);
  }

  #checkAndSend<T>(statement: Statement<T>, host: DatabaseHost): Promise<T> {
    const { runner, source } = this;
    const { sql, place, sendOn } = statement;
    const { status, singleConnection, recheckInTurn } = source.driver;
    const inTransaction = isInTransaction(asQueryRunner(runner));
    // A BEGIN around the write would take in the statements of subscribers, and change what the session shows.
    const running = new RunningStatement(sql, this.#stoppable(), !inTransaction && !singleConnection);
    const { cancellation } = running;
    const writes = host.isUnderLock() && writesIn(source.driver, sql);
    const movable = sendOn && isTemporary(runner) && !runner.isTransactionActive && fitsInTransaction(sql);
    if (this.#state === 'unchecked') this.#state = 'checked';
    if (writes && inTransaction) this.#ownSession()?.noteWrite(host);
    let admitted = false;
    const send = async (admit: () => Promise<void>, recheck?: () => Wait): Promise<T> => {
      if (!runner.isReleased) await this.#unchecked.connect.call(runner);
      if (host.isUnderLock()) await this.#admitOnSession(sql, inTransaction, host);
      const stores = host.isUnderLock() && (cancellation !== undefined || isCommit(sql));
      // This keeps the keys for a write, however long it then waits.
      await admit();
      const ahead = place.ahead();
      if (ahead) await ahead;
      const busy = stores ? this.#awaitDriver(running) : undefined;
      if (busy) await busy;
      if (stores && (ahead ?? busy)) await admit();
      admitted = true;
      const handOver = (): Promise<T> => this.#handOver(statement);
      const inTurn = (): Promise<T> => (writes && recheck && recheckInTurn?.(runner, recheck, handOver)) || handOver();
      const admitLate = (): Promise<void> =>
        Promise.resolve(this.#awaitDriver(running)).then(admit).catch(this.#noteRefusal);
      const answer = stores ? checkAfterSubscribers(runner, { sql, admit: admitLate }, inTurn) : inTurn();
      const result = await this.#follow(running, answer, sendOn === undefined);
      if (writes && status?.seemsOpen(runner, sendOn && result)) this.#session?.noteWrite(host);
      return result;
    };
    const answer = host.autocommit({
      ...effectsOf(sql),
      connected: () => isConnected(runner) || isReplica(runner),
      session: () => (status && this.#sent[0] === running && !runner.isReleased ? running.session() : undefined),
      cancellation,
      isRunning: () => (status ? running.isRunning() : undefined),
      mayLandAfter: (error) => (cancellation ? running.unanswered : admitted && isCommit(sql) && isUnanswered(error)),
      send,
      sendIn: movable ? (link) => sendOn(runnerOf(link)) : undefined,
    });
    this.#accepted.add();
    return answer
      .finally(() => this.#accepted.done())
      .catch((error: unknown) => (admitted ? Promise.reject(error) : this.#noteRefusal(error)));
  }

  async #admitOnSession(sql: string, inTransaction: boolean, host: DatabaseHost): Promise<void> {
    const { runner } = this;
    const { status } = this.source.driver;
    if (isRead(sql)) await refuseReplica(runner, host);
    if (inTransaction || !status || runner.isReleased) return;
    await (isTemporary(runner) ? admitOnPooled(runner, status, sql) : this.#ownSession()?.admit(sql, host));
  }

  #awaitDriver(own: RunningStatement): Wait {
    return this.#queue?.drained(this.#sent.some((other) => other !== own));
  }

  #handOver<T>({ sql, place, send }: Statement<T>): Promise<T> {
    const leaveAndSend = (): Promise<T> => (place.leave(), send());
    return this.#session?.follow(sql, leaveAndSend) ?? leaveAndSend();
  }

  #follow<T>(running: RunningStatement, answer: Promise<T>, isStream: boolean): Promise<T> {
    const sent = this.#sent;
    sent.push(running);
    return running
      .follow(answer, isStream ? (rows) => endOfStream(rows as Readable, this.runner) : undefined)
      .finally(() => sent.splice(sent.indexOf(running), 1));
  }

  readonly #noteRefusal = (error: unknown): never => {
    if (!isTemporary(this.runner)) this.#state = 'unfit';
    throw error;
  };

  #ownSession(): OwnSession | undefined {
    const { status } = this.source.driver;
    return status && (this.#session ??= new OwnSession(this.runner, status));
  }

  #stoppable(): Stoppable {
    let opened: Session | undefined;
    const open = (): Session => (opened ??= this.source.driver.open(this.runner, undefined));
    const session = (): StatementSession => ({ control: open().control, interrupt: async () => open().interrupt?.() });
    const markUnfit = (): void => void (this.#state = 'unfit');
    return { borrowed: isTemporary(this.runner), session, markUnfit, close: () => open().destroy?.() };
  }

  #releaseNow(): Promise<void> {
    const { runner } = this;
    const { driver } = this.source;
    const { release } = this.#unchecked;
    if (!clientOf(runner) || runner.isReleased || driver.singleConnection) return release.call(runner);
    const leftOpen = unjoined(runner);
    if (leftOpen) leftOpen.abandoned = true;
    if (leftOpen || !isTemporary(runner)) distrustConnection(runner);
    const giveBack = (unfit: boolean): Promise<void> => {
      // TypeORM does not roll back, and the connection's next user would commit what is open, with no key.
      if (unfit && !runner.isReleased) driver.open(runner, undefined).destroy?.();
      return release.call(runner);
    };
    const unfit = this.#state === 'unfit' || (leftOpen !== undefined && this.#state === 'checked');
    return this.#session?.isAbandoned()?.then((open) => giveBack(open || unfit)) ?? giveBack(unfit);
  }
}

/** Or on its way to being so. */
function isConnected(runner: Runner): boolean {
  const state = runner as { databaseConnection?: unknown; databaseConnectionPromise?: unknown };
  return runner.isReleased || Boolean(state.databaseConnection ?? state.databaseConnectionPromise);
}

function endOfStream(stream: Readable, runner: Runner): Promise<unknown> {
  const released = deferred();
  const { release } = runner;
  runner.release = () => (released.resolve(), release.call(runner));
  return endOrAbandonment(new OpenStream(stream).ended, released.promise);
}
