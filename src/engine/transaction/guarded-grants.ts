import type { Grant } from '../../locks/grant';
import { NO_GRANTS } from '../../locks/reliance';
import { both, type Wait } from '../../support/promises';
import { loseWithSession, notKept } from './losses';

/** The grants whose guards one session holds. */
export class GuardedGrants {
  #all: Grant[] = [];
  #kept = NO_GRANTS;

  get all(): readonly Grant[] {
    return this.#all;
  }

  /** Those that outlast the present transaction. */
  get kept(): readonly Grant[] {
    return this.#kept;
  }

  /** Whether other work needs one of them. */
  get anyNeeded(): boolean {
    return this.#all.some(({ needed }) => needed);
  }

  add(grant: Grant): void {
    this.#all.push(grant);
  }

  /** Returns a promise while a COMMIT on another session relies on one of them. */
  commitsElsewhere(): Wait {
    return this.#all.reduce<Wait>((commits, grant) => both(commits, grant.commitsElsewhere()), undefined);
  }

  /** Returns the names of the guards to keep. */
  keepNeeded(): string[] {
    this.#kept = this.#all.filter(({ needed }) => needed);
    return [...new Set(this.#kept.map(({ guardKey }) => guardKey))];
  }

  keepNone(): void {
    this.#kept = NO_GRANTS;
  }

  /** Those that are not kept go with their guards. */
  giveUpOthers(): void {
    for (const grant of this.#all) {
      if (this.#kept.includes(grant) || !grant.stands) continue;
      if (grant.needed) grant.lose(notKept(grant.key));
      else grant.release();
    }
  }

  loseAll(cause: unknown): void {
    loseWithSession(this.#all, this.#kept, cause);
  }

  /** Once the server has dropped the guards that are not kept. */
  detachOthers(): Wait {
    let released: Wait;
    for (const grant of this.#all) if (!this.#kept.includes(grant)) released = both(released, grant.detachGuard());
    this.#all = [...this.#kept];
    return released;
  }

  /** The server keeps their guards until the present transaction ends, which may itself be waiting for the keys. */
  forgetUnneeded(): Wait {
    const unneeded = this.#kept.filter(({ stands, needed }) => !stands && !needed);
    if (unneeded.length === 0) return undefined;
    this.#kept = this.#kept.filter((grant) => !unneeded.includes(grant));
    this.#all = this.#all.filter((grant) => !unneeded.includes(grant));
    return unneeded.reduce<Wait>((released, grant) => both(released, grant.detachGuard()), undefined);
  }
}
