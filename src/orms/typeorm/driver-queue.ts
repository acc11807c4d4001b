import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Wait } from '../../support/promises';
import type { StatusReader } from './driver';
import type { Runner } from './runner';

/** A statement that waits in the driver's own queue is out of reach: its check grows old, and nothing cancels it. */
export class DriverQueue {
  /** One for all who wait, or each would take the other's question for work. */
  #question: Wait;

  constructor(
    private readonly runner: Runner,
    private readonly status: StatusReader,
  ) {}

  /** Returns a promise while the driver is busy. `expectsMore`: TypeORM may be about to hand it a statement. */
  drained(expectsMore = false): Wait {
    const { runner, status } = this;
    if (expectsMore) return nextTurn().then(() => this.drained());
    if (!this.#question && (runner.isReleased || !status.isBusy(runner))) return undefined;
    this.#question ??= status.ask(runner).finally(() => (this.#question = undefined));
    return this.#question.then(() => this.drained());
  }
}
