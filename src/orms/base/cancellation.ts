import { isCancellation } from '../../sql/dialects';
import { fitsInTransaction, isWrite } from '../../sql/statement-text';

/** Stops one write that commits by itself. See `AutocommitStatement.cancellation`. */
export class Cancellation {
  #sent = false;

  private constructor(
    private readonly sql: string,
    private readonly cancel: () => Promise<unknown> | undefined,
  ) {}

  /** A read does no harm, and DDL that is stopped can leave an invalid index. */
  static of(sql: string, cancel: () => Promise<unknown> | undefined): Cancellation | undefined {
    return isWrite(sql) ? new Cancellation(sql, cancel) : undefined;
  }

  get sent(): boolean {
    return this.#sent;
  }

  async send(): Promise<void> {
    this.#sent = true;
    await this.cancel();
  }

  caused(error: unknown): boolean {
    return this.#sent && isCancellation(error);
  }

  /** A procedure that is stopped can leave half a transaction open, which the connection's next user would commit. */
  closeIfUnfinished<T>(answer: Promise<T>, close: () => void): Promise<T> {
    return answer.catch((error: unknown) => {
      if (this.#sent && !fitsInTransaction(this.sql)) close();
      throw error;
    });
  }
}
