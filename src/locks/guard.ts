import type { Database } from '../contracts/database';
import type { Wait } from '../support/promises';

/** The database session that holds a grant's guard, as the grant sees it. */
export interface Guard {
  readonly database: Database;
  /** Whether it can keep a guard beyond the transaction that took it. */
  readonly canKeepGuards: boolean;
  /** Asks the server whether the session still stands: if it is in doubt, or `eagerly` whenever it is free to ask. */
  confirm(eagerly: boolean): Wait;
  /** Returns a promise while the transaction that has the guard is committing. */
  commitUnderWay(): Wait;
  /** Gives up on the transaction that is open on it, if one is. */
  abort(reason: unknown): void;
  /** Told when nobody needs one of its grants any more. */
  dropUnneeded(): Wait;
}

/** For each pair of resources, whether their servers have said that they are one database. */
const verdicts = new WeakMap<object, WeakMap<object, boolean>>();

export function noteVerdict(one: Database, other: Database, same: boolean): void {
  for (const [from, to] of [
    [one, other],
    [other, one],
  ] as const) {
    verdicts.set(from.resource, (verdicts.get(from.resource) ?? new WeakMap()).set(to.resource, same));
  }
}

export function verdictOn(one: Database, other: Database): boolean | undefined {
  return one.resource === other.resource || verdicts.get(one.resource)?.get(other.resource);
}

/** Whether the guards of the two would wait for each other. */
export function isSameDatabase(one: Database, other: Database): boolean {
  return (
    verdictOn(one, other) ??
    Boolean((one.address && one.address === other.address) || (one.identity && one.identity === other.identity))
  );
}
