import type { Completion } from '../../contracts/connection';
import { TransactionEndedError, UnexpectedRollbackError } from '../../errors';
import { LockQueue } from '../../locks/lock-queue';
import { transition } from '../../support/assert';
import type { Wait } from '../../support/promises';
import { Signal } from '../../support/signal';
import { WaitGroup } from '../../support/wait-group';
import { Hooks } from './hooks';
import type { Transaction } from './transaction';
import type { TransactionGrants } from './transaction-grants';

type State = 'open' | 'released' | 'undone';
const NEXT: Record<State, State[]> = { open: ['released', 'undone'], released: [], undone: [] };

export const STATEMENT_FAILED = 'a statement failed and its error was caught';
export const SERVER_ROLLED_BACK = 'the database undid the whole transaction, and that error was caught';
export const RELEASE_UNANSWERED = 'the release of a savepoint got no answer';

/** A savepoint would not have helped with these. */
const ADVICE: Record<string, string> = {
  [SERVER_ROLLED_BACK]: 'Let the error through, and set retry on the outermost call.',
  'the connection broke': 'It is safe to try again.',
  [RELEASE_UNANSWERED]: 'It is safe to try again.',
};

const AWAIT_IT = 'Await it before the method ends, or run it through detach() if it should stand alone.';
const UNDONE = `it belongs to a savepoint that has rolled back. ${AWAIT_IT}`;
const ENDINGS: Record<Transaction['endedBy'], string> = {
  method: `it belongs to a transaction that has rolled back. ${AWAIT_IT}`,
  server: "the database has rolled back its transaction. Let that statement's error through, and run the call again.",
  connection: 'its transaction has rolled back, since the session with the database ended. It is safe to try again.',
  abort: 'its transaction was given up on, and has rolled back. Stop the method when current().signal is aborted.',
  unknown: 'the COMMIT of its transaction got no answer, so the work before it may or may not be stored.',
};

/** A transaction, or a savepoint in it: the unit that a failure undoes. */
export class Scope {
  /** The calls that joined it and have not ended. */
  readonly calls = new WaitGroup();
  /** Raised at the moment that it starts to roll back. */
  readonly failed: Signal;
  readonly grants: TransactionGrants;
  readonly hooks: Hooks;
  /** The savepoints that are open in the whole transaction, innermost last. */
  protected readonly savepoints: Scope[];
  #state: State = 'open';
  #rollbackOnly: { reason: string; cause: unknown } | undefined;
  #hasHandSetSavepoint = false;
  #hasOutsideStatements = false;
  #savepointQueue: LockQueue | undefined;
  #forOutsiders: Scope | undefined;

  constructor(
    readonly transaction: Transaction,
    readonly parent: Scope | undefined = undefined,
  ) {
    this.failed = parent ? new Signal() : transaction.failed;
    this.grants = parent?.grants ?? transaction.grants;
    this.hooks = parent?.hooks ?? new Hooks(this);
    this.savepoints = parent?.savepoints ?? [];
  }

  get state(): State {
    return this.#state;
  }

  /** Work that outlives a released savepoint belongs to the scope around it. */
  get effective(): Scope {
    return this.#state === 'released' && this.parent ? this.parent.effective : this;
  }

  /** The scope that is the whole transaction to its calls. */
  get outermost(): Scope {
    return this.parent?.outermost ?? this;
  }

  /** The scope in which the server runs the next statement, whoever sends it. */
  get innermost(): Scope {
    return this.savepoints.at(-1) ?? this.outermost;
  }

  get undone(): boolean {
    return this.#state === 'undone' || (this.parent?.undone ?? false);
  }

  /** Whether its transaction is open, as its calls see it. The scope itself may have been undone. */
  get underWay(): boolean {
    return this.parent ? this.parent.underWay : this.transaction.open;
  }

  /** Whether it still takes statements. */
  get live(): boolean {
    return this.underWay && !this.undone;
  }

  /** Whether it can still commit. */
  get healthy(): boolean {
    return this.live && !this.#rollbackOnly;
  }

  /** Whether work that comes late runs outside any transaction, instead of being refused. */
  get committed(): boolean {
    return this.#state !== 'undone' && (this.parent?.committed ?? this.transaction.state === 'committed');
  }

  /** What became of its work, once the transaction has ended. */
  get completion(): Completion {
    const { state } = this.transaction;
    if (state === 'unknown') return state;
    return state === 'committed' && !this.undone ? state : 'rolled-back';
  }

  /** Parallel savepoints queue like keys, so that a cycle through both is found. */
  get savepointQueue(): LockQueue {
    return (this.#savepointQueue ??= new LockQueue('a savepoint', undefined));
  }

  /** The scope of code that has got hold of the transaction's manager, and is not in the transaction. */
  get forOutsiders(): Scope {
    return this.#forOutsiders ?? this;
  }

  get hasWorkLeft(): boolean {
    return this.calls.count > 0 || this.hooks.size > 0;
  }

  /** Whether a statement from outside this savepoint ran while it was open. */
  protected get hasOutsideStatements(): boolean {
    return this.#hasOutsideStatements;
  }

  /** Returns a promise while its work is over and it is not yet known whether that is stored. Late work waits. */
  outcomePending(): Wait {
    if (this.parent) return this.parent.outcomePending();
    const { state, session } = this.transaction;
    return state === 'committing' ? session.mutex.drained() : undefined;
  }

  /** Listens for a rollback of this scope or of one around it. Returns the function that stops listening. */
  onFailed(listener: (cause: unknown) => void): () => void {
    const stops = [this.failed.listen(listener), this.parent?.onFailed(listener)];
    return () => stops.forEach((stop) => stop?.());
  }

  isWithin(other: Scope): boolean {
    return this === other || (this.parent?.isWithin(other) ?? false);
  }

  /** Gives up on the method of an outermost scope. */
  abort(reason: unknown): void {
    this.transaction.abort(reason);
  }

  /** Settles as the work of an outermost scope does, or rejects as soon as that is given up on. */
  unlessAborted<T>(work: Promise<T>): Promise<T> {
    return this.transaction.aborted.race(work);
  }

  /** Runs the library's own SQL between the user's statements, if the scope is still live by then. */
  exclusive<T>(task: () => Promise<T>): Promise<T> {
    const { session } = this.transaction;
    return session.mutex.run(() => (this.live ? session.send(task) : Promise.reject(this.endedError())));
  }

  noteStatement(takesSnapshot = true): void {
    if (takesSnapshot) this.transaction.touch();
    for (const savepoint of this.savepoints) if (!this.isWithin(savepoint)) savepoint.#hasOutsideStatements = true;
  }

  /** Waits for joined calls that nobody awaited, and runs the `beforeCommit` hooks. */
  async finishWork(): Promise<void> {
    for (;;) {
      await this.calls.drained();
      if (!this.live) return;
      this.assertNotRollbackOnly();
      const hook = this.hooks === this.parent?.hooks ? undefined : this.hooks.nextBeforeCommit();
      if (!hook) return;
      await hook();
    }
  }

  markRollbackOnly(reason: string, cause: unknown): void {
    this.effective.#rollbackOnly ??= { reason, cause };
  }

  /** Returns the function that lifts a mark made from now on. */
  rememberRollbackOnly(): () => void {
    const mark = this.#rollbackOnly;
    this.#hasHandSetSavepoint = true;
    return () => void (this.#rollbackOnly = mark);
  }

  /** For the late work of a joined call that has thrown, if the user can undo that call alone and go on. */
  undoneScopeForLateWork(): Scope | undefined {
    if (!this.effective.#hasHandSetSavepoint) return undefined;
    const undone = new Scope(this.transaction, this);
    undone.moveTo('undone');
    undone.failed.raise();
    return undone;
  }

  assertNotRollbackOnly(): void {
    if (this.#rollbackOnly) throw unexpectedRollback(this.#rollbackOnly.reason, this.#rollbackOnly.cause);
  }

  endedError(): TransactionEndedError {
    const why = this.undone ? UNDONE : ENDINGS[this.transaction.endedBy];
    return new TransactionEndedError(`This work was refused: ${why}`, {
      cause: this.transaction.failed.reason,
    });
  }

  /** For a scope that has failed while its code may run on, perhaps in callbacks that have lost its context. */
  protected claimOutsiders(): void {
    if (this.parent) this.parent.#forOutsiders = this;
  }

  protected moveTo(state: State): void {
    this.#state = transition(NEXT, this.#state, state);
  }
}

export function unexpectedRollback(reason: string, cause: unknown): UnexpectedRollbackError {
  const advice =
    ADVICE[reason] ??
    "Let the error through, or run the part that may fail with propagation 'NESTED' and await it on its own.";
  return new UnexpectedRollbackError(`The method returned, but its work was rolled back: ${reason}. ${advice}`, {
    cause,
  });
}
