import type { Completion, TransactionLink } from '../../contracts/connection';
import type { Fault } from '../../contracts/control';
import type { OrmHooks } from '../../contracts/host';
import { LATE_WORK_MS } from '../../support/limits';
import { ignore, isThenable, settlesWithin } from '../../support/promises';
import type { Source } from './driver';
import { listen } from './listeners';
import { clientOf, linkOf, type Runner } from './runner';

type RunHooks = ReturnType<OrmHooks['end']>;

const UNPROVEN: readonly Fault[] = ['disconnected', 'other'];

const byRunner = new WeakMap<Runner, RunnerHooks>();
const postponed = new WeakMap<Runner, RunHooks[]>();

/** Runs one operation and releases its runner. The hooks come after that, since they may need the connection. */
export async function releaseBeforeHooks<T>(runner: Runner, work: () => Promise<T>): Promise<T> {
  const due: RunHooks[] = [];
  let cause: unknown;
  postponed.set(runner, due);
  try {
    return await work();
  } catch (error) {
    throw (cause = error);
  } finally {
    if (postponed.get(runner) === due) postponed.delete(runner);
    await runner.release();
    for (const runHooks of due) await runHooks(cause);
  }
}

/** Makes the hooks that subscribers register wait for the end of a transaction that the library did not begin. */
export class RunnerHooks {
  private hooks: OrmHooks | undefined;
  private savepoints: (() => void)[] = [];
  private statementError: unknown;
  private listenerError: unknown;
  /** What it means if TypeORM's COMMIT succeeds. */
  private completion: Completion = 'committed';

  static of(runner: Runner): RunnerHooks | undefined {
    return byRunner.get(runner);
  }

  constructor(
    private readonly runner: Runner,
    private readonly source: Source,
  ) {
    byRunner.set(runner, this);
    this.watchBroadcaster();
    const { commitTransaction, rollbackTransaction } = runner;
    Object.assign<Runner, Partial<Runner>>(runner, {
      commitTransaction: () => {
        const commit = (): Promise<void> => commitTransaction.call(runner);
        if (runner.transactionDepth > 1) return commit().then(() => void this.savepoints.pop());
        return linkOf(runner) ? commit() : (this.beforeCommit() ?? this.commit(commit));
      },
      rollbackTransaction: () => {
        const rollBack = (): Promise<void> => rollbackTransaction.call(runner);
        if (runner.transactionDepth > 1) return rollBack().then(() => this.savepoints.pop()?.());
        const { hooks, statementError } = this;
        return linkOf(runner) ? rollBack() : rollBack().finally(() => this.end(hooks, 'rolled-back', statementError));
      },
    });
  }

  /** The error that has undone the transaction, or else the last one of its statements. */
  get failure(): unknown {
    return this.statementError;
  }

  begin(): void {
    this.hooks = this.source.host()?.deferHooks?.();
    this.savepoints = [];
    this.statementError = undefined;
    this.completion = 'committed';
  }

  async setSavepoint(set: () => Promise<void>): Promise<void> {
    const undo = this.hooks?.mark() ?? ignore;
    await set();
    this.savepoints.push(undo);
  }

  noteFailure(error: unknown): void {
    if (this.completion === 'unknown') return;
    this.statementError = error;
    // The work so far is undone, and the statements that follow each commit on their own.
    if (this.classify(error) === 'rolled-back') this.completion = 'unknown';
  }

  /** Runs code whose hooks are the transaction's. A call that has joined it keeps its own. */
  listen<T>(work: () => T, awaited?: (result: T) => unknown): T {
    const { runner, hooks } = this;
    const host = this.source.host();
    const link = linkOf(runner);
    return !hooks || (link && link === host?.current()) ? work() : listen(host, runner, hooks, work, awaited);
  }

  /** If there are such hooks, runs them and commits anew: one of them may have handed the runner to the library. */
  beforeCommit(): Promise<void> | undefined {
    return this.listen(() => this.hooks?.beforeCommit())?.then(() => this.runner.commitTransaction());
  }

  /** For a transaction that the library has taken charge of since. Its own hooks may begin the runner's next one. */
  endWith(ended: Promise<void>, link: TransactionLink): Promise<void> {
    const { hooks } = this;
    const end = async (cause?: unknown): Promise<void> => {
      if (link.state !== 'open') await this.end(hooks, link.state, cause);
    };
    return ended.then(end, (error: unknown) => end(error).then(() => Promise.reject(error)));
  }

  private async end(hooks: OrmHooks | undefined, completion: Completion, cause: unknown): Promise<void> {
    if (this.hooks === hooks) this.hooks = undefined;
    const runHooks = hooks?.end(completion, cause);
    if (!runHooks || hooks?.isEmpty) return;
    const due = postponed.get(this.runner);
    if (due) due.push(runHooks);
    // The runner keeps its connection until the caller goes on, and a hook may be waiting for the pool.
    else await settlesWithin(runHooks(), LATE_WORK_MS);
  }

  private async commit(send: () => Promise<void>): Promise<void> {
    const { runner, hooks, statementError } = this;
    if (statementError !== undefined && hooks?.isEmpty === false) await this.askIfAborted();
    const { completion } = this;
    const succeeded = (): Promise<void> => this.end(hooks, completion, statementError);
    const sendable = !runner.isReleased;
    try {
      await send();
    } catch (error) {
      // An afterTransactionCommit subscriber can throw too. A refusal is followed by a rollback.
      if (!runner.isTransactionActive) await succeeded();
      else if (sendable && error !== this.listenerError && UNPROVEN.includes(this.classify(error)))
        await this.end(hooks, 'unknown', error);
      throw error;
    }
    await succeeded();
  }

  /** After a failed statement PostgreSQL answers COMMIT with ROLLBACK, which TypeORM takes for success. */
  private async askIfAborted(): Promise<void> {
    await this.runner.query('SELECT 1').catch((error: unknown) => {
      if (this.classify(error) === 'aborted') this.completion = 'rolled-back';
    });
  }

  private classify(error: unknown): Fault {
    const { runner, source } = this;
    // A runner that never got a connection has sent nothing.
    if (!source.driver.singleConnection && !clientOf(runner)) return 'refused';
    return source.driver.open(runner, undefined).control.classify(error);
  }

  /** Every subscriber and entity listener is called from one of the broadcaster's methods. */
  private watchBroadcaster(): void {
    const get = (target: object, name: string | symbol): unknown => {
      const method: unknown = Reflect.get(target, name);
      if (typeof method !== 'function' || !String(name).startsWith('broadcast')) return method;
      return (...args: unknown[]): unknown =>
        this.listen(
          (): unknown => method.apply(target, args),
          (result) => this.promiseOf(result, args[0]),
        );
    };
    this.runner.broadcaster = new Proxy<Runner['broadcaster']>(this.runner.broadcaster, { get });
  }

  /** `broadcast` returns one. The other methods add the subscribers' to their first argument. */
  private promiseOf(result: unknown, collector: unknown): PromiseLike<unknown> | undefined {
    if (isThenable(result)) return result.then(undefined, (error: unknown) => (this.listenerError = error));
    const { promises = [] } = (collector ?? {}) as { promises?: Promise<unknown>[] };
    return promises.length > 0 ? Promise.allSettled(promises) : undefined;
  }
}
