import { Mutex } from '../../support/mutex';
import { start } from '../../support/promises';

/**
 * Keeps a statement of one runner from overtaking another that waits for its check. A turn ends as the statement goes
 * to TypeORM, and not with its answer, so that subscribers can send their own.
 */
export class SendOrder {
  readonly #turns = new Mutex();
  #current: object | undefined;

  /** `checkAndSend` calls `noteSent`, or rejects. */
  inTurn<T>(checkAndSend: () => Promise<T>): Promise<T> {
    const begin = (): Promise<T> => {
      const turn = (this.#current = {});
      const answer = start(checkAndSend);
      return this.#current === turn ? answer.finally(() => this.#current === turn && this.noteSent()) : answer;
    };
    return this.#turns.lock()?.then(begin) ?? begin();
  }

  noteSent(): void {
    if (!this.#current) return;
    this.#current = undefined;
    this.#turns.unlock();
  }
}
