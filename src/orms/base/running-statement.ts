import type { AutocommitStatement, StatementSession } from '../../contracts/host';
import { isCancellation, isUnanswered } from '../../sql/dialects';
import { fitsInTransaction, isChange, isWrite, runsInStages } from '../../sql/statement-text';
import { CLOSE_CURSOR_MS, ROLLBACK_MS } from '../../support/limits';
import { ignore, settlesWithin } from '../../support/promises';

type Cancellation = NonNullable<AutocommitStatement<unknown>['cancellation']> & {
  streamEnded: Promise<unknown> | undefined;
};

/** The connection that runs a statement. */
export interface Stoppable {
  /** Whether it goes back to the pool straight after the statement, so that its user cannot tidy it. */
  readonly borrowed?: boolean;
  session(): StatementSession;
  /** Keeps it from the pool once it is released: a cancellation that is on its way would hit its next user. */
  markUnfit(): void;
  close(): void;
}

/** A statement outside the library's transactions, and the ways to stop it. */
export class RunningStatement {
  /** Only a write has one. A read does no harm, and DDL that is stopped can leave an invalid index. */
  readonly cancellation: Cancellation | undefined;
  #state: 'waiting' | 'running' | 'answered' = 'waiting';
  #cancelled = false;
  #failure: unknown;

  constructor(
    private readonly sql: string,
    private readonly connection: Stoppable,
    commitsItself: boolean,
  ) {
    if (!commitsItself || !isWrite(sql)) return;
    const caused = (): boolean => this.#cancelled && isCancellation(this.#failure);
    this.cancellation = { send: () => this.#cancel(), caused, streamEnded: undefined };
  }

  /** Whether the driver has given up on a write that commits by itself, while the server may go on. */
  get unanswered(): boolean {
    return isUnanswered(this.#failure);
  }

  /** While it is safe to stop. */
  readonly session = (): StatementSession | undefined =>
    this.#state === 'running' && !runsInStages(this.sql)
      ? { control: this.connection.session().control, interrupt: () => this.#interrupt() }
      : undefined;

  readonly isRunning = (): Promise<boolean> | undefined =>
    this.#state === 'waiting' ? undefined : this.connection.session().control.isRunning?.();

  /** Settles as the driver's answer does. `endOfStream` is for a statement that goes on after that. */
  async follow<T>(answer: Promise<T>, endOfStream?: (result: T) => Promise<unknown>): Promise<T> {
    this.#state = 'running';
    try {
      const result = await answer;
      if (this.cancellation) this.cancellation.streamEnded = endOfStream?.(result);
      return result;
    } catch (error) {
      if (this.cancellation) await this.#afterFailedWrite(error);
      throw error;
    } finally {
      this.#state = 'answered';
    }
  }

  async #afterFailedWrite(error: unknown): Promise<void> {
    this.#failure = error;
    if (this.unanswered) await settlesWithin(this.#cancel(), ROLLBACK_MS);
    // A procedure that fails can leave half a transaction open, which the connection's next user would commit.
    if ((this.#cancelled || this.connection.borrowed) && !fitsInTransaction(this.sql)) this.connection.close();
  }

  async #cancel(): Promise<void> {
    const streamEnded = this.cancellation?.streamEnded;
    // The request would hit another statement.
    if (this.#state !== 'running' && !streamEnded) return;
    this.#cancelled = true;
    const requested = this.#interrupt().catch(ignore);
    // Between two reads a cursor runs nothing that could be cancelled, and it commits when it is closed.
    const ended = isChange(this.sql) ? streamEnded : undefined;
    if (ended && !(await settlesWithin(ended, CLOSE_CURSOR_MS))) this.connection.close();
    await requested;
  }

  #interrupt(): Promise<unknown> {
    this.connection.markUnfit();
    return this.connection.session().interrupt();
  }
}

/** A stream whose connection has died may never say so. Once its user has given that back, it gets little more time. */
export function endOrAbandonment(ended: Promise<unknown>, givenBack: Promise<unknown>): Promise<unknown> {
  return Promise.race([ended, givenBack.then(() => settlesWithin(ended, ROLLBACK_MS))]);
}
