import { isCancellation, isUnanswered } from '../../sql/dialects';
import { fitsInTransaction, isChange, isWrite } from '../../sql/statement-text';
import { CLOSE_CURSOR_MS, ROLLBACK_MS } from '../../support/limits';
import { ignore, settlesWithin } from '../../support/promises';

/** The connection that runs the write. */
export interface Stoppable {
  /** Whether it goes back to the pool straight after the write, so that its user cannot tidy it. */
  readonly borrowed?: boolean;
  cancel(): Promise<unknown> | undefined;
  close(): void;
}

/** Stops one write that commits by itself. See `AutocommitStatement.cancellation`. */
export class Cancellation {
  #running = false;
  #sent = false;
  #failure: unknown;
  #streamEnded: Promise<unknown> | undefined;

  private constructor(
    private readonly sql: string,
    private readonly connection: Stoppable,
  ) {}

  /** A read does no harm, and DDL that is stopped can leave an invalid index. */
  static of(sql: string, connection: Stoppable): Cancellation | undefined {
    return isWrite(sql) ? new Cancellation(sql, connection) : undefined;
  }

  get sent(): boolean {
    return this.#sent;
  }

  /** Whether the driver has given up on the write, while the server may go on. */
  get unanswered(): boolean {
    return isUnanswered(this.#failure);
  }

  get streamEnded(): Promise<unknown> | undefined {
    return this.#streamEnded;
  }

  async send(): Promise<void> {
    // It is still waiting for its turn, and the request would hit another statement.
    if (!this.#running) return;
    this.#sent = true;
    const requested = this.connection.cancel()?.catch(ignore);
    // Between two reads a cursor runs nothing that could be cancelled, and it commits when it is closed.
    const ended = isChange(this.sql) ? this.#streamEnded : undefined;
    if (ended && !(await settlesWithin(ended, CLOSE_CURSOR_MS))) this.connection.close();
    await requested;
  }

  caused(): boolean {
    return this.#sent && isCancellation(this.#failure);
  }

  /** Settles as the driver's answer does. `endOfStream` is for a statement that goes on after that. */
  async follow<T>(answer: Promise<T>, endOfStream?: (result: T) => Promise<unknown>): Promise<T> {
    this.#running = true;
    try {
      const result = await answer;
      this.#streamEnded = endOfStream?.(result);
      return result;
    } catch (error) {
      this.#failure = error;
      if (this.unanswered) await settlesWithin(this.send(), ROLLBACK_MS);
      // A procedure that fails can leave half a transaction open, which the connection's next user would commit.
      if ((this.#sent || this.connection.borrowed) && !fitsInTransaction(this.sql)) this.connection.close();
      throw error;
    }
  }
}

/** A stream whose connection has died may never say so. Once its user has given that back, it gets little more time. */
export function endOrAbandonment(ended: Promise<unknown>, givenBack: Promise<unknown>): Promise<unknown> {
  return Promise.race([ended, givenBack.then(() => settlesWithin(ended, ROLLBACK_MS))]);
}
