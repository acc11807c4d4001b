import { Mutex } from '../../support/mutex';
import { start } from '../../support/promises';

/**
 * Keeps a statement of one runner from overtaking another that waits for its check. A turn ends as the statement goes
 * to TypeORM, and not with its answer, so that subscribers can send their own.
 */
export class SendOrder {
  readonly #turns = new Mutex();
  #current: { readonly onEnd: () => void } | undefined;

  /** `checkAndSend` calls `noteSent`, or rejects. `onEnd` hears of either. */
  inTurn<T>(checkAndSend: () => Promise<T>, onEnd: () => void): Promise<T> {
    const begin = (): Promise<T> => {
      const turn = (this.#current = { onEnd });
      const answer = start(checkAndSend);
      return this.#current === turn ? answer.finally(() => this.#current === turn && this.noteSent()) : answer;
    };
    return this.#turns.lock()?.then(begin) ?? begin();
  }

  noteSent(): void {
    const turn = this.#current;
    if (!turn) return;
    this.#current = undefined;
    this.#turns.unlock();
    turn.onEnd();
  }
}
