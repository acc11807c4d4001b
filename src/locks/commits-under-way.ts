import { Timer } from '../support/clock';
import { deferred, type Deferred, type Wait } from '../support/promises';
import type { Signal } from '../support/signal';
import { WaitGroup } from '../support/wait-group';
import type { Guard } from './guard';

/** Asks the server whether it is still at work on a COMMIT. Never rejects. */
export type StillRuns = () => Promise<boolean>;

/** A COMMIT that has been sent, or a write that commits by itself. */
export interface Commit {
  /** The session that it was sent on, if that is one of the library's. */
  readonly session: Guard | undefined;
  readonly stillRuns: StillRuns | undefined;
}

/** Calls `then` after that time, or after a multiple of it once none of the COMMITs runs. Returns the function that stops. */
export function onceNoneRuns(ms: number, commits: Iterable<Commit>, then: () => unknown): () => void {
  let timer: Timer | undefined;
  const decide = (running: boolean): unknown => timer && (running ? (timer = new Timer(ms, ask, false)) : then());
  const ask = (): void => {
    const asked = [...commits].flatMap(({ stillRuns }) => stillRuns?.() ?? []);
    if (asked.length === 0) decide(false);
    else void Promise.all(asked).then((answers) => decide(answers.includes(true)));
  };
  timer = new Timer(ms, ask, false);
  return () => (timer = void timer?.clear());
}

/** The COMMITs that rely on a grant and cannot be stopped any more. They keep its key even if it is lost. */
export class CommitsUnderWay {
  /** Those with no outcome yet, even if they have been given up on. */
  readonly unanswered = new WaitGroup();
  readonly #awaited = new Set<Commit>();
  #noneLeft: Deferred<void> | undefined;

  get any(): boolean {
    return this.#awaited.size > 0;
  }

  begin(commit: Commit): void {
    this.#awaited.add(commit);
    this.unanswered.add();
  }

  /** It may have been given up on. */
  end(commit: Commit): void {
    this.#forget(commit);
    this.unanswered.done();
  }

  /** If one was sent on another session: resolves when none is left. */
  outside(own: Guard): Wait {
    const found = [...this.#awaited].some(({ session }) => session !== own);
    return found ? (this.#noneLeft ??= deferred()).promise : undefined;
  }

  /** A COMMIT on a silent connection must not keep the key for ever. */
  giveUpAfter(ms: number, unless: Signal, onGivenUp: () => unknown): void {
    if (!this.any) return;
    const giveUp = (): void => {
      for (const commit of this.#awaited) this.#forget(commit);
      onGivenUp();
    };
    unless.listen(onceNoneRuns(ms, this.#awaited, giveUp));
  }

  #forget(commit: Commit): void {
    this.#awaited.delete(commit);
    if (!this.any) this.#noneLeft = void this.#noneLeft?.resolve();
  }
}
