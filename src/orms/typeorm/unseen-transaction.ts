import type { ForeignTransaction } from '../../contracts/database';
import type { Source } from './driver';
import type { Runner } from './runner';

const found = new WeakMap<Runner, UnseenTransaction>();

/** One that the user has begun on their runner in a way that no SQL text shows, such as the driver's own method. */
class UnseenTransaction implements ForeignTransaction {
  /** Its true start is unknown, so it is judged by whether it is still open when the call ends. */
  readonly startedAt = Infinity;
  open = true;

  constructor(
    private readonly runner: Runner,
    private readonly isOpen: () => Promise<boolean>,
  ) {}

  get ending(): Promise<unknown> {
    const asked = this.runner.isReleased ? Promise.resolve(false) : this.isOpen().catch(() => true);
    return asked.then((open) => (this.open = open));
  }
}

/** Call it after a write that should have committed by itself. */
export function noteIfUncommitted(runner: Runner, result: unknown, source: Source): void {
  const isOpen = source.driver.leftInTransaction?.(runner, result);
  if (!isOpen) return;
  const transaction = found.get(runner) ?? new UnseenTransaction(runner, isOpen);
  found.set(runner, transaction);
  transaction.open = true;
  source.host()?.foreignWrite(transaction);
}

export function mayBeUncommitted(runner: Runner): boolean {
  return found.get(runner)?.open ?? false;
}
