import { Timer } from '../support/clock';
import type { Signal } from '../support/signal';
import { WaitGroup } from '../support/wait-group';

/** Asks the server whether it is still at work on a COMMIT. Never rejects. */
export type StillRuns = () => Promise<boolean>;

/** Calls `then` after that time, or after a multiple of it once none of the COMMITs runs. Returns the function that stops. */
export function onceNoneRuns(ms: number, commits: Iterable<StillRuns>, then: () => unknown): () => void {
  let timer: Timer | undefined;
  const decide = (running: boolean): unknown => timer && (running ? (timer = new Timer(ms, ask, false)) : then());
  const ask = (): void => {
    const asked = Array.from(commits, (stillRuns) => stillRuns());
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
  readonly #askable = new Set<StillRuns>();
  #count = 0;

  get any(): boolean {
    return this.#count > 0;
  }

  begin(stillRuns: StillRuns | undefined): void {
    if (stillRuns) this.#askable.add(stillRuns);
    this.#count += 1;
    this.unanswered.add();
  }

  /** It may have been given up on. */
  end(stillRuns: StillRuns | undefined): void {
    if (stillRuns) this.#askable.delete(stillRuns);
    this.#count = Math.max(0, this.#count - 1);
    this.unanswered.done();
  }

  /** A COMMIT on a silent connection must not keep the key for ever. */
  giveUpAfter(ms: number, unless: Signal, onGivenUp: () => unknown): void {
    if (!this.any) return;
    const giveUp = (): void => {
      this.#count = 0;
      onGivenUp();
    };
    unless.listen(onceNoneRuns(ms, this.#askable, giveUp));
  }
}
