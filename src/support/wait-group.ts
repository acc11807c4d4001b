import { deferred, type Deferred } from './promises';

/** Counts work under way, so that someone can wait for the end of it. */
export class WaitGroup {
  #count = 0;
  #idle: Deferred<void> | undefined;

  get count(): number {
    return this.#count;
  }

  add(): void {
    this.#count += 1;
  }

  done(): void {
    this.#count -= 1;
    if (this.#count > 0) return;
    this.#idle?.resolve();
    this.#idle = undefined;
  }

  async drained(): Promise<void> {
    while (this.#count > 0) await (this.#idle ??= deferred()).promise;
  }
}
