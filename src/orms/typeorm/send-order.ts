import { deferred, ignore, start, type Wait } from '../../support/promises';

/** A statement's place among those of its runner. */
export interface Place {
  /** Returns a promise while an earlier statement has been neither sent nor refused. */
  ahead(): Wait;
  /** It goes to TypeORM now. Its answer is not waited for, so that subscribers can send statements of their own. */
  leave(): void;
}

export const NO_PLACE: Place = { ahead: () => undefined, leave: ignore };

/** The statements of one runner are checked side by side. This keeps them in order, however long each check takes. */
export class SendOrder {
  readonly #waiting = new Map<Place, Promise<void>>();
  #last: Place | undefined;

  follow<T>(checkAndSend: (place: Place) => Promise<T>): Promise<T> {
    const waiting = this.#waiting;
    const left = deferred();
    let previous = this.#last;
    const place: Place = {
      ahead: () => previous && waiting.get(previous),
      leave() {
        const ahead = place.ahead();
        if (ahead) return void ahead.then(place.leave);
        previous = undefined;
        waiting.delete(place);
        left.resolve();
      },
    };
    waiting.set((this.#last = place), left.promise);
    const answer = start(() => checkAndSend(place));
    return waiting.has(place) ? answer.finally(place.leave) : answer;
  }
}
