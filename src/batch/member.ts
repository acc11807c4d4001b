import { Context } from '../engine/context';
import { Hooks } from '../engine/transaction/hooks';
import { Savepoint } from '../engine/transaction/savepoint';
import type { Scope } from '../engine/transaction/scope';
import type { TransactionGrants } from '../engine/transaction/transaction-grants';
import { LATE_WORK_MS } from '../support/limits';
import { settlesWithin, type Wait } from '../support/promises';
import { Signal } from '../support/signal';

/**
 * The savepoint of one call in a batch. To that call it is the transaction: work that outlives it never joins the
 * other members, but waits for the shared outcome, and is then treated as late work always is.
 */
export class Member extends Savepoint {
  override readonly hooks: Hooks = new Hooks(this);
  /** Raised when the member alone is given up on. */
  readonly #aborted = new Signal();
  #outOfPatience = false;
  #abortable = true;
  #opened: Wait;
  /** The answer to a SAVEPOINT that did not keep the connection until it came. */
  #answered: Wait;

  constructor(
    root: Scope,
    override readonly grants: TransactionGrants,
    private readonly batchEnded: Promise<unknown>,
  ) {
    super(root);
  }

  override get effective(): Scope {
    return this;
  }

  override get outermost(): Scope {
    return this;
  }

  override get underWay(): boolean {
    return this.state === 'open' && super.underWay;
  }

  override get committed(): boolean {
    return super.committed || (this.#outOfPatience && this.state === 'released' && this.transaction.open);
  }

  /** Resolves once the method may start. Its first statement queues behind SAVEPOINT, so that is not waited for. */
  async start(): Promise<void> {
    const { transaction } = this;
    const before = transaction.announce('beforeBegin', true);
    if (before) await before;
    const behindOthers = transaction.session.mutex.locked;
    this.#opened = this.sendOpen().catch((error: unknown) => transaction.abort(error));
    if (behindOthers) await this.#opened;
    await transaction.announce('afterBegin', true);
    if (!this.live || this.#aborted.raised) throw this.endedError();
  }

  override async release(): Promise<void> {
    await this.#opened;
    await this.#answered;
    await super.release();
  }

  override async undo(cause: unknown): Promise<void> {
    await this.#opened;
    await this.#answered;
    this.claimOutsiders();
    await super.undo(cause);
  }

  override outcomePending(): Wait {
    if (this.state === 'open') return super.outcomePending();
    if (this.#outOfPatience || !this.transaction.open) return undefined;
    return settlesWithin(this.batchEnded, LATE_WORK_MS).then((ended) => (this.#outOfPatience ||= !ended));
  }

  override abort(reason: unknown): void {
    if (!this.#abortable) return;
    this.claimOutsiders();
    this.failed.raise(reason);
    this.#aborted.raise(reason);
    this.grants.loseAll(reason);
  }

  /** A lock in a listener of its release may yet run out of time. */
  override assertNotRollbackOnly(): void {
    if (this.#aborted.raised) throw this.#aborted.reason;
    super.assertNotRollbackOnly();
  }

  override unlessAborted<T>(work: Promise<T>): Promise<T> {
    return super.unlessAborted(this.#aborted.race(work));
  }

  protected override get releasesLazily(): boolean {
    return true;
  }

  /** Members share one name, so after a failed SAVEPOINT a rollback would undo the member before. */
  protected override set(name: string): Wait {
    const { transaction } = this;
    const sent = transaction.control.savepointAhead?.(name);
    if (!sent) return super.set(name);
    this.#answered = sent.catch((error: unknown) => {
      transaction.session.noteFailure(error, -Infinity);
      transaction.abort(error);
    });
    return undefined;
  }

  protected override beforeRelease(): void {
    this.assertNotRollbackOnly();
    this.#abortable = false;
  }

  /** The member takes no more statements, so those of the listeners belong to the batch. */
  protected override announceRelease(): Wait {
    const context = new Context(undefined, undefined, this.transaction.database.resource, this.parent);
    context.end();
    return context.run(() => super.announceRelease());
  }

  /** A member that has run out of time may have a statement under way. */
  protected override beforeUndo(): Wait {
    const { session } = this.transaction;
    return this.#aborted.raised && session.mutex.locked ? session.interrupt() : undefined;
  }
}
