// A lock's method that began no transaction cannot be stopped, but its caller and its keys need not wait for it.
import { CommitUnknownError, LockLostError, TransactionTimeoutError } from '../../errors';
import { isEviction } from '../../locks/eviction';
import type { Grant } from '../../locks/grant';
import { Timer } from '../../support/clock';
import { LATE_WORK_MS, ROLLBACK_MS } from '../../support/limits';
import { settlesWithin, start, type Outcome } from '../../support/promises';
import { quote } from '../../support/quote';
import type { Call } from '../call';
import type { Context } from '../context';
import type { Scope } from '../transaction/scope';

/**
 * Runs the method, and rejects as soon as its time is up or it has been thrown out. The context ends only with the
 * method: until then its code relies on the grants that were lost.
 */
export function performOrGiveUp(call: Call, context: Context, joined?: Scope): Promise<Outcome<unknown>> {
  const { lockTimeoutMs, given, keys } = call.plan;
  const limitMs = joined || keys.length === 0 ? lockTimeoutMs : Math.min(lockTimeoutMs, given.timeoutMs ?? Infinity);
  return new Promise((resolve, reject) => {
    const stops: (() => void)[] = [];
    const stop = (): void => stops.splice(0).forEach((each) => each());
    let overdue: TransactionTimeoutError | undefined;
    const giveUp = (error: unknown): void => (
      stop(),
      reject(error instanceof LockLostError ? (overdue ?? error) : error)
    );
    // A method that has stored its work may be about to return.
    const giveUpSoon = (error: unknown): void => {
      if (stops.length === 0) return;
      const timer = new Timer(LATE_WORK_MS, () => giveUp(error));
      stops.push(() => timer.clear());
    };
    const onTimeUp = (error: TransactionTimeoutError): void => {
      const commits = joined ? [] : call.grants.flatMap((grant) => grant.commitsAnswered() ?? []);
      if (commits.length === 0) return giveUp(error);
      overdue = error;
      void settlesWithin(Promise.all(commits), ROLLBACK_MS).then((answered) =>
        answered ? giveUpSoon(error) : giveUp(commitUnderWay(error)),
      );
    };
    if (limitMs < Infinity) stops.push(limit(call, limitMs, joined, onTimeUp));
    for (const grant of joined ? [] : call.grants) {
      const onLost = (error: unknown): void => {
        if (overdue || !isThrownOut(grant, error)) return;
        // One in a COMMIT has yet to learn if it has stored its work.
        const answered = grant.commitsAnswered();
        if (answered) void answered.then(() => giveUpSoon(error));
        else if (grant.committedUnder) giveUpSoon(error);
        else giveUp(error);
      };
      const onFirstLoss = (error: unknown): void => (stops.push(grant.evictedLate.listen(onLost)), onLost(error));
      stops.push(grant.lost.listen(onFirstLoss));
    }
    start(() => context.run(() => call.perform())).then(
      // A method that returns after its time may have stopped half-way.
      (outcome) => (context.end(), overdue ? giveUp(overdue) : (stop(), resolve(outcome))),
      (error: unknown) => (context.end(), giveUp(error)),
    );
  });
}

/** A method that has merely lost its lease keeps its place in this process, where nobody else gets in. */
function isThrownOut(grant: Grant, error: unknown): boolean {
  return grant.guard !== undefined || isEviction(error);
}

/** Returns the function to call when the method has ended. A child that keeps the key is still bound by the limit. */
function limit(
  { plan, grants }: Call,
  ms: number,
  joined: Scope | undefined,
  onTimeUp: (error: TransactionTimeoutError) => void,
): () => void {
  const { method, keys } = plan;
  const deadline = performance.now() + ms;
  const timedOut = (): TransactionTimeoutError => {
    const effect = joined ? 'its transaction was rolled back' : 'can store nothing more. What it had committed stays';
    const message = `${method} ran past its timeoutMs of ${ms}, and ${effect}. Shorten its work, or raise timeoutMs.`;
    return new TransactionTimeoutError(message, { key: keys[0] });
  };
  const timer = new Timer(ms, () => {
    const error = timedOut();
    onTimeUp(error);
    // In a transaction the key lasts until that ends, so it is the transaction that must go.
    if (joined) joined.outermost.abort(error);
    else for (const grant of grants) grant.lose(outOfTime(grant.key, error));
  });
  return () => {
    timer.clear();
    for (const grant of joined ? [] : grants) {
      const late = new Timer(deadline - performance.now(), () => grant.lose(outOfTime(grant.key, timedOut())), false);
      grant.ended.listen(() => late.clear());
    }
  };
}

function outOfTime(key: string, cause: TransactionTimeoutError): LockLostError {
  const message =
    `The call that took ${quote(key)} ran past its timeoutMs, and no longer holds it. Nothing more may be stored under ` +
    'that key. Stop the method when current().signal is aborted.';
  return new LockLostError(message, { key, cause });
}

function commitUnderWay(cause: TransactionTimeoutError): CommitUnknownError {
  const { key } = cause;
  const message =
    `The call that took ${quote(key)} ran past its timeoutMs during a COMMIT, so that work may or may not be stored. ` +
    'Read it back under the same key.';
  return new CommitUnknownError(message, { key, cause });
}
