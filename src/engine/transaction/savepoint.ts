import { ignore, type Wait } from '../../support/promises';
import { RELEASE_UNANSWERED, Scope, STATEMENT_FAILED, unexpectedRollback } from './scope';

export const SIBLING_UNDONE = "a parallel call's statement ran inside a savepoint that was then rolled back";

/** A scope that can be undone alone. Parallel savepoints of one parent must take turns. */
export class Savepoint extends Scope {
  #name = '';
  #errorBefore: unknown;
  #releasing: Promise<void> | undefined;

  constructor(override readonly parent: Scope) {
    super(parent.transaction, parent);
  }

  async open(): Promise<void> {
    await this.transaction.announce('beforeBegin', true);
    await this.sendOpen();
    await this.transaction.announce('afterBegin', true);
  }

  /** Resolves only if the work now belongs to the parent. Otherwise the caller goes on to `undo`. */
  async release(): Promise<void> {
    const { transaction } = this;
    if (this.hasWorkLeft) await this.finishWork();
    this.assertNotRollbackOnly();
    const listeners = transaction.announce('beforeCommit', true);
    if (listeners) await listeners;
    while (this.calls.count > 0) await this.finishWork();
    this.assertNotRollbackOnly();
    try {
      await (this.#releasing = this.exclusive(() => this.#sendRelease()));
    } finally {
      this.#releasing = undefined;
    }
    await this.announceRelease();
  }

  /** Nobody would wait for a call that joined during the release. */
  override outcomePending(): Wait {
    return this.#releasing?.catch(ignore) ?? super.outcomePending();
  }

  /** Never fails: if the savepoint cannot be undone alone, the whole transaction can only roll back. */
  async undo(cause: unknown): Promise<void> {
    const { transaction, parent } = this;
    // With the whole transaction gone, its rollback hooks include this savepoint's.
    if (!parent.underWay) return;
    this.moveTo('undone');
    this.failed.raise(cause);
    if (!parent.live || !this.savepoints.includes(this)) return;
    await this.beforeUndo();
    await transaction.announceSafely('beforeRollback', true);
    try {
      await parent.exclusive(async () => {
        if (this.hasOutsideStatements) parent.outermost.markRollbackOnly(SIBLING_UNDONE, cause);
        this.#leaveStack();
        await transaction.control.rollbackToSavepoint(this.#name);
        await transaction.restoreGuards();
      });
    } catch (error) {
      this.#failAllAround('a savepoint could not be rolled back', error);
    }
    await transaction.announceSafely('afterRollback', true);
  }

  /** Whether RELEASE is left to the COMMIT, where that can do its job. */
  protected get releasesLazily(): boolean {
    return false;
  }

  /** With the mutex. From here on, only the server can refuse the release. */
  protected beforeRelease(): void {}

  protected announceRelease(): Wait {
    return this.transaction.announceSafely('afterCommit', true);
  }

  protected beforeUndo(): Wait {
    return undefined;
  }

  /** Call it with the mutex. */
  protected set(name: string): Wait {
    return this.transaction.control.savepoint(name);
  }

  protected sendOpen(): Promise<void> {
    const { transaction, parent } = this;
    return parent.exclusive(async () => {
      parent.noteStatement();
      this.#name = `locked_transactional_${this.savepoints.length + 1}`;
      const sent = this.set(this.#name);
      if (sent) await sent;
      this.savepoints.push(this);
      this.#errorBefore = transaction.statementError;
    });
  }

  async #sendRelease(): Promise<void> {
    this.beforeRelease();
    const { control, statementError } = this.transaction;
    if (!this.releasesLazily || !control.commitsSavepoints || statementError !== this.#errorBefore) {
      await control.releaseSavepoint(this.#name).catch((error: unknown) => {
        const fault = control.classify(error);
        // It may have gone, and a rollback to its name would then reach an older savepoint.
        if (fault === 'other') this.#failAllAround(RELEASE_UNANSWERED, error);
        throw fault === 'aborted' ? unexpectedRollback(STATEMENT_FAILED, statementError) : error;
      });
    }
    this.moveTo('released');
    this.#leaveStack();
  }

  #failAllAround(reason: string, cause: unknown): void {
    const { parent } = this;
    for (let scope: Scope | undefined = parent; scope && parent.live; scope = scope.parent)
      scope.markRollbackOnly(reason, cause);
  }

  #leaveStack(): void {
    this.savepoints.splice(this.savepoints.indexOf(this));
  }
}
