import { errorMonitor, type EventEmitter } from 'node:events';
import type { DataSource } from 'typeorm';
import type { Mark, TransactionLink } from '../../contracts/connection';
import { PropagationError } from '../../errors';
import type { Begun } from '../../sql/dialects';
import { isRead, isWrite, mayEndTransaction } from '../../sql/statement-text';
import { ignore, start } from '../../support/promises';
import { emitUnderReadersLock } from '../base/row-events';
import { admitPastGate, boundaryErrorUnderLock, effectsOf, sendInTransaction } from '../base/statements';
import type { Source } from './driver';
import { behindGate, type DriverGate } from './driver-gate';
import { listen } from './listeners';
import {
  admitUngated,
  hasPass,
  isInNewLockedCall,
  isSendingAdmitted,
  mayUsePass,
  sendAdmitted,
  withCheckedPass,
} from './passes';
import { asRunner, type Runner } from './runner';
import { abandonedError, SubscriberTransaction } from './subscriber-transaction';
import { hasSubscriber, unlessOvertaken } from './subscribers';
import { temporaryRunner } from './temporary-runner';
import type { UnfinishedWork } from './unfinished-work';

/** What the runner's own outermost COMMIT, ROLLBACK and release do, in a transaction that the user began. */
export interface Ending extends Begun {
  commit(): Promise<void>;
  rollback(): Promise<void>;
  release(): Promise<void>;
  /** The library is done with the connection, and the hooks come next. */
  handedBack(): void;
}

/** The methods that a runner has while it belongs to a transaction of the library. */
export function gatedMethods(
  dataSource: DataSource,
  source: Source,
  runner: Runner,
  link: TransactionLink,
  ending: Ending | undefined,
  work: UnfinishedWork,
): Partial<Runner> {
  const { connect, query, stream, startTransaction, commitTransaction, rollbackTransaction } = runner;
  // The user may have set savepoints before any call joined the transaction. All that follows is inside those.
  const marks: Mark[] = Array.from({ length: ending ? runner.transactionDepth - 1 : 0 }, () => link.mark(true));
  const end = async (how: 'commit' | 'rollback'): Promise<void> => {
    if (ending) return ending[how]();
    if (link.state !== 'open') return;
    throw new PropagationError(
      'This transaction is ended by the call that began it. Return to commit, or throw to roll back.',
    );
  };
  const leaveSavepoint = async (send: () => Promise<void>, left: (mark: Mark) => void): Promise<void> => {
    const depth = runner.transactionDepth;
    const pop = (): void => marks.splice(-1).forEach(left);
    try {
      // The savepoint has gone with a failed transaction, which must go on refusing statements until its own ending.
      if (link.state === 'open') await send.call(runner);
    } catch (error) {
      // A subscriber may have thrown afterwards. With one mark too many, TypeORM would end the transaction itself.
      if (runner.transactionDepth < depth) pop();
      throw error;
    }
    pop();
  };
  // A subscriber may catch the server's own rollback. What is then sent past the gate must not commit by itself.
  const failPastGate = async (error: unknown): Promise<never> => {
    const { control } = link.connection;
    if (link.state === 'open' && !work.streaming) await control.investigate?.(error)?.catch(ignore);
    if (link.state === 'open' && control.classify(error) === 'rolled-back') {
      link.failedLate?.(error);
      await sendAdmitted(runner, () => query.call(runner, 'BEGIN'));
    }
    throw error;
  };
  const passes = (): boolean => hasPass(runner) && mayUsePass(runner, link, source.host());
  const sendWithPass = (sql: string, send: () => Promise<unknown>): Promise<unknown> => {
    const host = source.host();
    // After ROLLBACK, the connection is like the user's own.
    const isAfterwards = link.state === 'rolled-back' && (work.afterwards !== undefined || !runner.isTransactionActive);
    if (isAfterwards && isInNewLockedCall(host)) {
      return host.autocommit({ ...effectsOf(sql), connected: () => true, send: (admit) => admit().then(send) });
    }
    return start(() => (admitUngated(runner, link, sql, host), send()));
  };
  const openStream = async (args: Parameters<Runner['stream']>): ReturnType<Runner['stream']> => {
    const rows = await work.afterStreams(async () => {
      // If that fails, so will the stream.
      if (link.hasKeys?.()) await link.connection.control.beforeCursorIsOpened?.()?.catch(ignore);
      return sendAdmitted(runner, () => stream.apply(runner, args));
    });
    work.noteUnheard(args[0]);
    const failedLate = (error: unknown): void => link.failedLate?.(error);
    // A stream of pg hears of an error only when it next asks for rows, even of the one that ends its session.
    (rows as { cursor?: EventEmitter }).cursor?.on(errorMonitor, failedLate);
    return work.addStream(emitUnderReadersLock(rows, source.host)).on(errorMonitor, failedLate);
  };
  const noteEnd = (sent: Promise<void>): Promise<void> => sent.finally(() => work.afterwards?.noteIfEnded());
  return {
    query(sql, parameters, structured) {
      const send = (): Promise<unknown> =>
        work.afterStreams(() => sendAdmitted(runner, () => query.call(runner, sql, parameters, structured)));
      if (work.afterwards?.abandoned) return Promise.reject(abandonedError());
      if (passes()) return sendWithPass(sql, () => unlessOvertaken(runner, link, work, sql, send).catch(failPastGate));
      const outside = (): Promise<unknown> =>
        onOtherRunner(dataSource, runner, (own) => own.query(sql, parameters, structured));
      if (hasPass(runner, 'pool')) return outside();
      const subscribed = hasSubscriber(dataSource, 'beforeQuery') || hasSubscriber(dataSource, 'afterQuery');
      const sendInTurn = (): Promise<unknown> =>
        (work.statement = subscribed
          ? listen(source.host(), runner, undefined, () => withCheckedPass(runner, send))
          : send());
      const refusal = boundaryErrorUnderLock(link, sql, source.host());
      if (refusal) return Promise.reject(refusal);
      return sendInTransaction(link, sql, sendInTurn, outside);
    },
    stream: (...args) =>
      link.statement(
        () => openStream(args),
        refuseLateStream,
        () => isWrite(args[0]),
        () => isRead(args[0]),
      ),
    async startTransaction(level) {
      if (passes()) {
        if (!runner.isTransactionActive && !ending && link.state !== 'open')
          work.afterwards = new SubscriberTransaction(runner);
        return noteEnd(startTransaction.call(runner, level));
      }
      // A late save() would begin a transaction whose statements each get another connection.
      if (link.state !== 'open') return void marks.push(ignore);
      const mark = link.mark();
      const depth = runner.transactionDepth;
      await startTransaction.call(runner, level).catch((error: unknown) => {
        // A subscriber may have thrown after SAVEPOINT. The next rollback is meant for the savepoint around this one.
        runner.transactionDepth = Math.min(depth, runner.transactionDepth);
        mark.release?.();
        throw error;
      });
      marks.push(mark);
    },
    async commitTransaction() {
      if (passes()) return noteEnd(commitTransaction.call(runner));
      if (work.afterwards?.abandoned) throw abandonedError();
      if (marks.length === 0) return end('commit');
      await leaveSavepoint(commitTransaction, (mark) => mark.release?.());
    },
    async rollbackTransaction() {
      if (passes()) return noteEnd(rollbackTransaction.call(runner));
      if (marks.length === 0) return end('rollback');
      await leaveSavepoint(rollbackTransaction, (mark) => mark());
      if (link.state === 'committed') throw nothingToUndo();
    },
    connect() {
      // TypeORM asks as the first step of each statement, and any other request is the user's.
      if (isSendingAdmitted(runner)) return connect.call(runner);
      if (!hasPass(runner)) link.touch?.();
      // The user's own runner outlives the transaction, and so may its connection.
      if (ending || !source.driver.status) return connect.call(runner);
      return connect.call(runner).then((client: object) => behindGate(client, driverGate(source, runner, link, work)));
    },
    release: async () => ending?.release(),
  };
}

function driverGate({ host }: Source, runner: Runner, link: TransactionLink, work: UnfinishedWork): DriverGate {
  return {
    admit(sql, isHeard) {
      if (mayUsePass(runner, link, host())) admitUngated(runner, link, sql, host());
      else admitPastGate(link, sql, host());
      if (!isHeard || mayEndTransaction(sql)) work.noteUnheard(sql);
    },
    failed: (error) => link.failedLate?.(error),
    inTurn: (send) => (hasPass(runner) ? send() : link.statement(send, send)),
  };
}

function nothingToUndo(): PropagationError {
  return new PropagationError(
    'This runner belongs to a transaction that has committed, so it cannot undo its later statements. Use ' +
      'manager.transaction(), or a runner of your own.',
  );
}

function refuseLateStream(): Promise<never> {
  const message =
    'This stream was built in a transaction that has ended. Open it before the method returns, or build it afterwards.';
  return Promise.reject(new PropagationError(message));
}

/** For a runner whose transaction has committed: in the calling code's transaction, or else in none. */
async function onOtherRunner(
  dataSource: DataSource,
  ended: Runner,
  work: (runner: Runner) => Promise<unknown>,
): Promise<unknown> {
  const current = dataSource.manager.queryRunner;
  if (current && asRunner(current) !== ended) return work(asRunner(current));
  const runner = temporaryRunner(dataSource);
  try {
    return await work(asRunner(runner));
  } finally {
    await runner.release();
  }
}
