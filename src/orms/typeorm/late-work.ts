// Code that outlives a rollback has no key any more. It must not get past the gate of its transaction, which refuses it.
import type { TransactionLink } from '../../contracts/connection';
import type { DatabaseHost } from '../../contracts/host';
import { isRollback } from '../../sql/statement-text';
import { linkOf, override, runnerOf, type Runner } from './runner';

const watched = new WeakSet<Runner>();

/** Whether a builder or a query that has no runner must use the current transaction's. */
export function mustJoin(host: DatabaseHost | undefined): boolean {
  return Boolean(host?.isUnderLock() || host?.followsLockedRollback?.());
}

/** The runner's transaction as the calling code knows it. The user may have begun another one since. */
export function linkSeenOn(runner: object, host: DatabaseHost | undefined): TransactionLink | undefined {
  const current = host?.current();
  return current && runnerOf(current) === runner ? current : linkOf(runner);
}

/** For the user's own runner, which leaves the gate when its transaction ends. */
export function refuseLateWork(runner: Runner, host: () => DatabaseHost | undefined): void {
  if (watched.has(runner)) return;
  watched.add(runner);
  const { query, stream, startTransaction } = runner;
  const unlessLate = <T>(send: () => Promise<T>): Promise<T> => {
    const link = linkSeenOn(runner, host());
    return link && link !== linkOf(runner) ? link.statement(send, send) : send();
  };
  override(runner, {
    query: (...args) => (isRollback(args[0]) ? query.apply(runner, args) : unlessLate(() => query.apply(runner, args))),
    stream: (...args) => unlessLate(() => stream.apply(runner, args)),
    startTransaction: (level) => unlessLate(() => startTransaction.call(runner, level)),
  });
}
