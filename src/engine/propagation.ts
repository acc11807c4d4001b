import type { Propagation } from '../contracts/options';
import { PropagationError } from '../errors';

/** What a call does about transactions. `suspend` and `none` both run without one. */
export type Action = 'join' | 'savepoint' | 'begin' | 'suspend' | 'none';

const ACTIONS: Record<Propagation, Record<'inside' | 'outside', Action | undefined>> = {
  REQUIRED: { inside: 'join', outside: 'begin' },
  REQUIRES_NEW: { inside: 'begin', outside: 'begin' },
  NESTED: { inside: 'savepoint', outside: 'begin' },
  SUPPORTS: { inside: 'join', outside: 'none' },
  NOT_SUPPORTED: { inside: 'suspend', outside: 'none' },
  MANDATORY: { inside: 'join', outside: undefined },
  NEVER: { inside: undefined, outside: 'none' },
};

export const PROPAGATIONS = Object.keys(ACTIONS);

export function actionFor(propagation: Propagation, inTransaction: boolean, method: string): Action {
  const chosen = ACTIONS[propagation][inTransaction ? 'inside' : 'outside'];
  if (chosen) return chosen;
  throw new PropagationError(
    inTransaction
      ? `${method} has propagation NEVER but was called in a transaction. Call it outside, or through detach().`
      : `${method} has propagation MANDATORY but no transaction is open. Call it from a transactional method.`,
  );
}
