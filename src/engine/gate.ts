import type { Completion, Connection, Mark, TransactionLink } from '../contracts/connection';
import { PropagationError, UnexpectedRollbackError } from '../errors';
import { isNested } from '../locks/grants';
import { NO_GRANTS } from '../locks/reliance';
import { start, type Wait } from '../support/promises';
import { Context } from './context';
import { check } from './invariant';
import { hadPendingCommit } from './pending-commits';
import { admitAtOnce, admitStatement, awaitFreshness } from './statement-rules';
import { HandSetSavepoints } from './transaction/hand-set-savepoints';
import { Scope, SERVER_ROLLED_BACK } from './transaction/scope';
import type { Transaction } from './transaction/transaction';

const COMMITTED = 'This statement was made for a transaction that has committed. Await it inside the method.';

const never = (): boolean => false;
const always = (): boolean => true;

/** What every statement of a transaction passes, one at a time. It is the transaction as its adapter sees it. */
export class Gate implements TransactionLink {
  readonly connection: Connection;
  readonly #root: Scope;
  #handSet: HandSetSavepoints | undefined;
  #sender: Context | undefined;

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
    const context = Context.current();
    return context?.scopeIn(this.#root.transaction) ?? this.#scopeOfOutsider(context);
  }

  /** The code whose statement is running, if one is. */
  get sender(): Context | undefined {
    return this.#sender;
  }

  statement<T>(
    send: () => PromiseLike<T>,
    outside: () => PromiseLike<T>,
    writes = never,
    reads?: () => boolean,
    takesSnapshot = true,
  ): Promise<T> {
    const { transaction } = this.#root;
    const { mutex } = transaction.session;
    const context = Context.current();
    const own = context?.scopeIn(transaction);
    const scope = own ?? this.#scopeOfOutsider(context);
    const inTurn = (): Promise<T> => {
      if (scope.live) return this.#send(send, context, scope, takesSnapshot);
      mutex.unlock();
      return afterEnd(scope, outside);
    };
    const queue = (): Promise<T> => mutex.lock()?.then(inTurn) ?? inTurn();
    return start(() => {
      const refusal = context?.refusal();
      if (refusal) throw refusal;
      if (!scope.live) return afterEnd(scope, outside);
      const admitted = context && this.#admit(context, scope, own !== undefined, writes, reads);
      if (!admitted) return queue();
      return hadPendingCommit(context) ? aheadOfCommit(scope, admitted, queue) : admitted.then(queue);
    });
  }

  /** A write of the library on behalf of the calling code. It does not depend on the snapshot. */
  ownStatement<T>(send: () => Promise<T>, takesSnapshot: boolean): Promise<T> {
    return this.statement(send, () => Promise.reject(this.scope.endedError()), always, never, takesSnapshot);
  }

  hasKeys(): boolean {
    return this.#root.transaction.relied.length > 0;
  }

  keepsCallersKeys(): boolean {
    const { transaction, grants } = this.#root;
    const relied = Context.current()?.reliedWithin(transaction) ?? NO_GRANTS;
    return transaction.open && relied.every((grant) => grants.outlastedBy(grant));
  }

  member(): Scope | undefined {
    const { outermost } = this.scope;
    return outermost === this.#root ? undefined : outermost;
  }

  broken(cause: unknown): void {
    this.#root.transaction.session.broken(cause);
  }

  closing(cause: unknown): void {
    this.broken(cause);
    const message =
      'The transaction was rolled back, since its ORM was disconnected. Await handle.close() before that.';
    this.#root.transaction.abort(new UnexpectedRollbackError(message, { cause }), 'connection');
  }

  failedLate(error: unknown): void {
    const { transaction } = this.#root;
    const fault = transaction.control.classify(error);
    if (transaction.open && fault !== 'other') this.#noteFailure(error, -Infinity);
    if (transaction.control.investigate) void transaction.session.mutex.run(async () => this.#investigate(error));
  }

  touch(): void {
    this.#root.transaction.touch();
  }

  admit(reads: () => boolean = always): void {
    const { scope } = this;
    if (scope.committed) throw new PropagationError(COMMITTED);
    if (!scope.live) throw scope.endedError();
    const context = Context.current();
    check(context?.reliedWithin(scope.transaction) ?? NO_GRANTS);
    if (context) admitAtOnce(context, scope, reads);
    scope.noteStatement();
    this.#handSet?.noteStatement(context, scope.innermost);
  }

  refusalForHandle(): (() => Error | undefined) | undefined {
    const { scope } = this;
    if (scope === this.#root) return undefined;
    return () => (scope.undone && !Context.current()?.scopeIn(scope.transaction) ? scope.endedError() : undefined);
  }

  mark(inherited = false): Mark {
    return (this.#handSet ??= new HandSetSavepoints()).add(this.scope, inherited);
  }

  restoreGuards(): Promise<void> {
    return this.#root.exclusive(() => this.#root.transaction.restoreGuards());
  }

  /** A child's statement goes the way of the savepoint that it came from, and of any scope that has been undone. */
  #scopeOfOutsider(context: Context | undefined): Scope {
    const left = context?.scopeLeftIn(this.#root.transaction)?.effective;
    return left && (left.undone || left !== left.outermost) ? left : this.#root.forOutsiders;
  }

  /** Call it with the mutex, which it gives up. */
  #send<T>(send: () => PromiseLike<T>, context: Context | undefined, scope: Scope, takesSnapshot: boolean): Promise<T> {
    const { transaction } = this.#root;
    const { session } = transaction;
    try {
      check(context?.reliedWithin(transaction) ?? NO_GRANTS);
    } catch (error) {
      session.mutex.unlock();
      throw error;
    }
    scope.noteStatement(takesSnapshot);
    this.#handSet?.noteStatement(context, scope.innermost);
    const sentAt = performance.now();
    session.noteUse(true);
    this.#sender = context;
    const answered = (result: T): T => {
      this.#sender = undefined;
      // A stream is handed over before the server has said anything.
      if (!transaction.connection.streaming) session.heartbeat.heard(sentAt);
      this.#handSet?.noteAnswer();
      session.noteUse(false);
      session.mutex.unlock();
      return result;
    };
    return start(send).then(answered, (error: unknown) => {
      let investigation: Wait;
      this.#sender = undefined;
      try {
        this.#noteFailure(error, sentAt);
        investigation = this.#investigate(error);
        throw error;
      } finally {
        session.noteUse(false);
        // The caller hears of the error at once, and the next statement waits until its meaning is known.
        if (investigation) void investigation.then(() => session.mutex.unlock());
        else session.mutex.unlock();
      }
    });
  }

  #admit(context: Context, scope: Scope, inside: boolean, writes: () => boolean, reads?: () => boolean): Wait {
    const relied = context.reliedWithin(scope.transaction);
    const foreign = relied !== scope.grants.reliedAtStart;
    if (!foreign && relied === scope.grants.initial && !relied.some(isNested) && !hadPendingCommit(context))
      return undefined;
    reads ??= () => !writes();
    const admitted = foreign ? admitStatement(context, scope, inside, writes, reads) : undefined;
    const fresh = (): Wait => awaitFreshness(context, scope.transaction.database, scope, reads);
    return admitted ? admitted.then(fresh) : fresh();
  }

  /** Call it with the mutex. Never rejects. */
  #investigate(error: unknown): Wait {
    const { state, control, connection, session } = this.#root.transaction;
    if (state !== 'open' || connection.streaming) return undefined;
    return control.investigate?.(error)?.then(
      () => control.classify(error) === 'rolled-back' && this.#noteFailure(error, -Infinity),
      (cause: unknown) => session.broken(cause),
    );
  }

  #noteFailure(error: unknown, sentAt: number): void {
    const { transaction } = this.#root;
    const fault = transaction.session.noteFailure(error, sentAt);
    if (fault !== 'aborted') transaction.noteStatementError(error);
    if (fault !== 'rolled-back') return;
    // Statements that follow would each commit on their own.
    this.#root.markRollbackOnly(SERVER_ROLLED_BACK, error);
    transaction.fail(error, 'server');
  }
}

/** A statement that nobody awaits may be held back for a lease, and must still be part of its transaction. */
function aheadOfCommit<T>(scope: Scope, admitted: Promise<unknown>, queue: () => Promise<T>): Promise<T> {
  scope.calls.add();
  const answer = admitted.then(queue);
  const done = (): void => scope.calls.done();
  admitted.then(done, done);
  return answer;
}

async function afterEnd<T>(scope: Scope, outside: () => PromiseLike<T>): Promise<T> {
  await scope.outcomePending();
  if (scope.committed) return outside();
  throw scope.endedError();
}
