// A lock's method that began no transaction cannot be stopped, but its caller and its keys need not wait for it.
import { CommitUnknownError, LockLostError, TransactionTimeoutError } from '../../errors';
import { isEviction } from '../../locks/eviction';
import type { Grant } from '../../locks/grant';
import { NO_GRANTS } from '../../locks/reliance';
import { Timer } from '../../support/clock';
import { LATE_WORK_MS, ROLLBACK_MS } from '../../support/limits';
import { deferred, settlesWithin, start, type Outcome } from '../../support/promises';
import { quote } from '../../support/quote';
import { Signal } from '../../support/signal';
import type { Call } from '../call';
import type { Context } from '../context';
import type { Scope } from '../transaction/scope';

/**
 * Runs the method, and rejects as soon as its time is up or it has been thrown out. The context ends only with the
 * method: until then its code relies on the grants that were lost.
 */
export function performOrGiveUp(call: Call, context: Context, joined?: Scope): Promise<Outcome<unknown>> {
  const watch = new MethodWatch(call, joined);
  start(() => context.run(() => call.perform())).then(
    (outcome) => (context.end(), watch.returned(outcome)),
    (error: unknown) => (context.end(), watch.giveUp(error)),
  );
  return watch.result.promise;
}

class MethodWatch {
  readonly result = deferred<Outcome<unknown>>();
  readonly #settled = new Signal();
  /** In a transaction, they are that one's to watch. */
  readonly #grants: readonly Grant[];
  /** Set if the time ran out during a COMMIT, whose answer the caller then waits for. */
  #overdue: TransactionTimeoutError | undefined;

  constructor(call: Call, joined: Scope | undefined) {
    const { lockTimeoutMs, given, keys } = call.plan;
    const limitMs = joined || keys.length === 0 ? lockTimeoutMs : Math.min(lockTimeoutMs, given.timeoutMs ?? Infinity);
    this.#grants = joined ? NO_GRANTS : call.grants;
    if (limitMs < Infinity) this.#settled.listen(limit(call, limitMs, joined, (error) => this.#timeUp(error)));
    for (const grant of this.#grants) {
      const onLost = (error: unknown): void => this.#lost(grant, error);
      const onFirstLoss = (error: unknown): void => (
        this.#settled.listen(grant.evictedLate.listen(onLost)),
        onLost(error)
      );
      this.#settled.listen(grant.lost.listen(onFirstLoss));
    }
  }

  /** A method that returns after its time may have stopped half-way. */
  returned(outcome: Outcome<unknown>): void {
    if (this.#overdue) return this.giveUp(this.#overdue);
    this.#settled.raise();
    this.result.resolve(outcome);
  }

  giveUp(error: unknown): void {
    this.#settled.raise();
    this.result.reject(error instanceof LockLostError ? (this.#overdue ?? error) : error);
  }

  /** A method that has stored its work may be about to return. */
  #giveUpSoon(error: unknown): void {
    const timer = new Timer(LATE_WORK_MS, () => this.giveUp(error));
    this.#settled.listen(() => timer.clear());
  }

  #timeUp(error: TransactionTimeoutError): void {
    const commits = this.#grants.flatMap((grant) => grant.commitsAnswered() ?? []);
    if (commits.length === 0) return this.giveUp(error);
    this.#overdue = error;
    void settlesWithin(Promise.all(commits), ROLLBACK_MS).then((answered) =>
      answered ? this.#giveUpSoon(error) : this.giveUp(commitUnderWay(error)),
    );
  }

  #lost(grant: Grant, error: unknown): void {
    if (this.#overdue || !isThrownOut(grant, error)) return;
    // One in a COMMIT has yet to learn if it has stored its work.
    const answered = grant.commitsAnswered();
    if (answered) void answered.then(() => this.#giveUpSoon(error));
    else if (grant.committedUnder) this.#giveUpSoon(error);
    else this.giveUp(error);
  }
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
