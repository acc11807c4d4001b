import type { DataSource, EntitySubscriberInterface } from 'typeorm';
import type { TransactionLink } from '../../contracts/database';
import { PropagationError } from '../../errors';
import { isRead, isWrite, undoesSavepoint } from '../../sql/statement-text';
import { temporaryRunner } from './autocommit';
import type { Begun } from './driver';
import { asRunner, hasPass, withPass, type Runner } from './runner';
import type { UnfinishedWork } from './unfinished-work';

/** What the runner's own outermost COMMIT, ROLLBACK and release do, in a transaction that the user began. */
export interface Ending extends Begun {
  commit(): Promise<void>;
  rollback(): Promise<void>;
  release(): Promise<void>;
  /** The library is done with the connection, and the hooks come next. */
  handedBack(): void;
}

export function hasSubscriber(dataSource: DataSource, listener: keyof EntitySubscriberInterface): boolean {
  return dataSource.subscribers.some((subscriber) => subscriber[listener]);
}

/** The methods that a runner has while it belongs to a transaction of the library. */
export function gatedMethods(
  dataSource: DataSource,
  runner: Runner,
  link: TransactionLink,
  ending: Ending | undefined,
  work: UnfinishedWork,
): Partial<Runner> {
  const { query, stream, startTransaction, commitTransaction, rollbackTransaction } = runner;
  // The user may have set savepoints before any call joined the transaction.
  const marks = Array.from({ length: ending ? runner.transactionDepth - 1 : 0 }, () => link.mark());
  const isNative = (): boolean => hasPass(runner) || (link.state === 'open' && runner.transactionDepth > 1);
  const end = async (how: 'commit' | 'rollback'): Promise<void> => {
    if (ending) return ending[how]();
    if (link.state !== 'open') return;
    throw new PropagationError(
      'This transaction is ended by the call that began it. Return to commit, or throw to roll back.',
    );
  };
  return {
    query(sql, parameters, structured) {
      const send = (): Promise<unknown> => query.call(runner, sql, parameters, structured);
      if (hasPass(runner)) return send();
      const subscribed = hasSubscriber(dataSource, 'beforeQuery') || hasSubscriber(dataSource, 'afterQuery');
      const sent = link.statement(
        () => (work.statement = subscribed ? withPass(runner, send) : send()),
        () => onOwnRunner(dataSource, (other) => other.query(sql, parameters, structured)),
        () => isWrite(sql),
        () => isRead(sql),
      );
      return undoesSavepoint(sql) ? sent.then((result) => link.restoreGuards().then(() => result)) : sent;
    },
    stream: (...args) => link.statement(async () => work.addStream(await stream.apply(runner, args)), refuseLateStream),
    async startTransaction(level) {
      // A late save() would begin a transaction whose statements each get another connection.
      if (link.state !== 'open' && !hasPass(runner)) return;
      marks.push(link.mark());
      await startTransaction.call(runner, level);
    },
    async commitTransaction() {
      if (!isNative()) return end('commit');
      await commitTransaction.call(runner);
      marks.pop();
    },
    async rollbackTransaction() {
      if (!isNative()) return end('rollback');
      await rollbackTransaction.call(runner);
      marks.pop()?.();
    },
    release: async () => ending?.release(),
  };
}

function refuseLateStream(): Promise<never> {
  const message =
    'This stream was built in a transaction that has ended. Open it before the method returns, or build it afterwards.';
  return Promise.reject(new PropagationError(message));
}

async function onOwnRunner(dataSource: DataSource, work: (runner: Runner) => Promise<unknown>): Promise<unknown> {
  const runner = temporaryRunner(dataSource);
  try {
    return await work(asRunner(runner));
  } finally {
    await runner.release();
  }
}
