import type { ForeignTransaction } from '../contracts/host';
import { leftOpen } from './transaction/losses';

/** What a call has done under its keys in transactions that it has not joined, and that may outlast it. */
export class ForeignWork {
  readonly #writtenIn = new Set<ForeignTransaction>();
  readonly #readIn = new Set<ForeignTransaction>();

  constructor(
    private readonly method: string,
    private readonly key: string | undefined,
  ) {}

  get hasPendingWrite(): boolean {
    return [...this.#writtenIn].some(({ open }) => open);
  }

  noteWrite(transaction: ForeignTransaction): void {
    this.#writtenIn.add(transaction);
  }

  noteRead(transaction: ForeignTransaction): void {
    this.#readIn.add(transaction);
  }

  async awaitEndings(): Promise<void> {
    for (const { ending } of this.#writtenIn) await ending;
  }

  /** For a call that fails. The key's next holder would not see their writes, and they would not see its own. */
  forbidCommits(cause?: unknown): void {
    const error = leftOpen(this.key, this.method, cause);
    for (const transaction of [...this.#writtenIn, ...this.#readIn]) transaction.forbidCommit?.(error);
  }
}
