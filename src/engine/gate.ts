import type { Completion, Connection, TransactionLink } from '../contracts/database';
import { isNested } from '../locks/grant';
import { NO_GRANTS } from '../locks/reliance';
import type { Wait } from '../support/promises';
import { Context } from './context';
import { check } from './invariant';
import { admitWrite, awaitFreshness } from './statement-rules';
import { Scope, STATEMENT_FAILED } from './transaction/scope';
import type { Transaction } from './transaction/transaction';

/** What every statement of a transaction passes, one at a time. It is the transaction as its adapter sees it. */
export class Gate implements TransactionLink {
  readonly connection: Connection;
  readonly #root: Scope;

  private constructor(root: Scope) {
    this.#root = root;
    this.connection = root.transaction.connection;
  }

  /** Returns the transaction's outermost scope. */
  static open(transaction: Transaction): Scope {
    const root = new Scope(transaction);
    transaction.bind(new Gate(root));
    return root;
  }

  get state(): 'open' | Completion {
    return this.#root.transaction.open ? 'open' : this.#root.completion;
  }

  /** The scope of the calling code. */
  get scope(): Scope {
    return Context.current()?.scopeIn(this.#root.transaction) ?? this.#root;
  }

  async statement<T>(
    send: () => PromiseLike<T>,
    outside: () => PromiseLike<T>,
    writes?: () => boolean,
    reads?: () => boolean,
  ): Promise<T> {
    const { transaction } = this.#root;
    const { session } = transaction;
    const context = Context.current();
    const own = context?.scopeIn(transaction);
    const scope = own ?? this.#root;
    if (scope.live) {
      const fresh = context && this.#admit(context, scope, own !== undefined, writes, reads);
      if (fresh) await fresh;
      const turn = session.mutex.lock();
      if (turn) await turn;
      try {
        if (scope.live) {
          check(context?.relied ?? NO_GRANTS);
          scope.noteStatement();
          const sentAt = performance.now();
          try {
            const result = await send();
            session.heartbeat.heard(sentAt);
            return result;
          } catch (error) {
            this.#noteFailure(error, sentAt);
            throw error;
          }
        }
      } finally {
        session.mutex.unlock();
      }
    }
    await scope.outcomePending();
    if (scope.committed) return outside();
    throw scope.endedError();
  }

  broken(cause: unknown): void {
    this.#root.transaction.session.broken(cause);
  }

  mark(): () => void {
    const { hooks, effective } = this.scope;
    const { size } = hooks;
    const liftRollbackOnly = effective.rememberRollbackOnly();
    return () => {
      hooks.dropFrom(size);
      liftRollbackOnly();
    };
  }

  restoreGuards(): Promise<void> {
    return this.#root.exclusive(() => this.#root.transaction.restoreGuards());
  }

  #admit(context: Context, scope: Scope, inside: boolean, writes?: () => boolean, reads?: () => boolean): Wait {
    const { relied } = context;
    if (writes && relied !== scope.grants.reliedAtStart) admitWrite(context, scope, inside, writes);
    if (!relied.some(isNested)) return undefined;
    return awaitFreshness(relied, scope.transaction.database, scope, reads ?? (() => !writes?.()));
  }

  #noteFailure(error: unknown, sentAt: number): void {
    const { transaction } = this.#root;
    const fault = transaction.session.noteFailure(error, sentAt);
    if (fault !== 'aborted') transaction.noteStatementError(error);
    if (fault !== 'rolled-back') return;
    // Statements that follow would each commit on their own.
    this.#root.markRollbackOnly(STATEMENT_FAILED, error);
    transaction.fail(error);
  }
}
