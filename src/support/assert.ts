/** For what the library's own code guarantees. A failure is a bug here, and never the user's mistake. */
export function assert(condition: unknown, claim: string): asserts condition {
  if (!condition) throw new Error(`A bug in locked-transactional: it should be true that ${claim}.`);
}

/** Returns the next state, if the table allows it after the present one. */
export function transition<State extends string>(
  table: Record<State, readonly State[]>,
  from: State,
  to: State,
): State {
  if (!table[from].includes(to)) assert(false, `the state ${to} can follow ${from}`);
  return to;
}
