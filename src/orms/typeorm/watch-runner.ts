import { keepsSnapshot, type Isolation } from '../../contracts/control';
import { isolationNamedIn, leavesOpen, setsAutocommit, setsIsolation, takesSnapshot } from '../../sql/statement-text';
import { deferred, ignore } from '../../support/promises';
import type { Source } from './driver';
import { HandStarted, unjoined } from './hand-started';
import { forbidReplay } from './replay';
import { clientOf, linkOf, type Runner } from './runner';
import { RunnerChecks } from './runner-checks';
import { RunnerHooks } from './runner-hooks';
import { NO_PLACE, SendOrder, type Place } from './send-order';
import { isPooled } from './temporary-runner';
import { startForUnrouted } from './unrouted';

/** Has the runner's statements checked, and tells the library of those in a transaction that the user starts. */
export function watchRunner(runner: Runner, source: Source): void {
  if ('watchedForLocks' in runner) return;
  const { connect, startTransaction } = runner;
  let nextIsolation: Isolation | undefined;
  let commitsByHand = false;
  let hooks: RunnerHooks | undefined;
  const noteStart = (isolation: Isolation | undefined, raw: boolean): HandStarted => {
    if (!hooks) watchEndings(runner);
    hooks ??= new RunnerHooks(runner, source);
    const transaction = new HandStarted(
      runner,
      source.driver,
      isolation ?? nextIsolation,
      raw,
      source.host()?.watchKeys?.(),
    );
    nextIsolation = undefined;
    return transaction;
  };
  // In a transaction of the library it would also wait at the gate for the statement that failed.
  forbidReplay(runner, () => Boolean(linkOf(runner) ?? source.host()?.isUnderLock()));
  const watch = (sql: string): void => {
    const current = unjoined(runner);
    if (setsIsolation(sql)) {
      const named = isolationNamedIn(sql) as Isolation | undefined;
      if (current) current.setIsolation(named);
      else nextIsolation = named;
    } else if (!current && nextIsolation && !keepsSnapshot(nextIsolation) && !leavesOpen(sql) && takesSnapshot(sql)) {
      // The statement may use the level up.
      nextIsolation = undefined;
    }
    current?.noteIfLevelUsedUp(sql);
    current?.noteIfRestarted(sql);
    current?.noteSavepoints(sql);
    const automatic = setsAutocommit(sql);
    commitsByHand = automatic === undefined ? commitsByHand : !automatic;
    const open = runner.isTransactionActive ? undefined : (leavesOpen(sql) ?? (automatic ? false : undefined));
    const begun = open && !current ? noteStart(undefined, true) : undefined;
    if (begun && takesSnapshot(sql)) begun.noteStatement();
    if (open === false && current) current.rawEnded = true;
    if (commitsByHand && !runner.isTransactionActive && !unjoined(runner)) noteStart(undefined, true).implicit = true;
  };
  runner.connect = () => {
    const connected = connect.call(runner);
    if (!clientOf(runner)) connected.then(() => unjoined(runner)?.inheritOpenTransaction(), ignore);
    return connected;
  };
  const order = new SendOrder();
  const checks = new RunnerChecks(runner, source);
  const watched = <T>(sql: string, send: () => Promise<T>): Promise<T> => {
    if (linkOf(runner)) return send();
    const before = unjoined(runner);
    const sendWatched = (): Promise<T> => {
      watch(sql);
      const begun = unjoined(runner);
      if (!begun || (begun === before && !begun.isOpening(sql))) return send();
      const answer = begun.admit(sql, source.host(), true)?.then(send) ?? send();
      return answer.then((result) => (begun.noteAnswer(sql), result));
    };
    return before?.admit(sql, source.host(), false)?.then(sendWatched) ?? sendWatched();
  };
  const inOrder = <T>(sql: string, sendAt: (place: Place) => Promise<T>): Promise<T> => {
    // On SQLite, TypeORM itself keeps no order.
    if (linkOf(runner) || isPooled(runner, source) || source.driver.singleConnection)
      return watched(sql, () => sendAt(NO_PLACE));
    return order.follow((place) => watched(sql, () => sendAt(place)));
  };
  const failed = (error: unknown): never => {
    hooks?.noteFailure(error);
    throw error;
  };
  const startWatched: Runner['startTransaction'] = async (level) => {
    const send = (): Promise<void> => startTransaction.call(runner, level);
    if (runner.isTransactionActive || linkOf(runner)) return hooks ? hooks.setSavepoint(send) : send();
    const routed = startForUnrouted(runner, level as Isolation | undefined, startWatched, source);
    if (routed) return routed;
    // Only a newer TypeORM applies the DataSource's level, with SQL that `watch` sees.
    const transaction = noteStart(level as Isolation | undefined, false);
    hooks?.begin();
    transaction.starting = true;
    await send().finally(() => (transaction.starting = false));
  };
  // From the start, since the user may bind these methods at any time.
  Object.assign<Runner, Partial<Runner> & { watchedForLocks: true }>(runner, {
    watchedForLocks: true,
    startTransaction: startWatched,
    connect: (by?: symbol) => checks.connect(by),
    query: (...args) =>
      inOrder(args[0], (place) => (hooks ? checks.query(args, place).catch(failed) : checks.query(args, place))),
    stream: (...args) => inOrder(args[0], (place) => checks.stream(args, place)),
    release() {
      if (keepsSnapshot(nextIsolation) && clientOf(runner)) source.driver.noteLeftLevel?.(runner);
      return checks.release();
    },
  });
}

function watchEndings(runner: Runner): void {
  const { commitTransaction, rollbackTransaction } = runner;
  const ending = (end: () => Promise<void>) => (): Promise<void> => {
    const transaction = unjoined(runner);
    if (!transaction) return end.call(runner);
    const ended = deferred();
    transaction.ending = ended.promise;
    return end.call(runner).finally(() => {
      transaction.ending = undefined;
      ended.resolve();
    });
  };
  Object.assign<Runner, Partial<Runner>>(runner, {
    commitTransaction: ending(commitTransaction),
    rollbackTransaction: ending(rollbackTransaction),
  });
}
