import type { Propagation as EnginePropagation } from '../../contracts/options';
import type { NestingRules } from '../../engine/plan';
import type { Scope } from '../../engine/transaction/scope';
import { getTransactionalContext } from './context';
import type { Propagation } from './enums';
import { warn } from './errors';

const SET_ASIDE = 'locked-transactional/set-aside';

/** typeorm-transactional's rules: throwing dooms nothing, and the ORM's own transaction call inside is independent. */
export const LENIENT_RULES: NestingRules = {
  checksIsolation: false,
  sharesFailure: false,
  ormTransaction: 'REQUIRES_NEW',
};

interface Translation {
  readonly propagation: EnginePropagation;
  /** Whether the call has hooks of its own although it begins no transaction. */
  readonly ownHooks: boolean;
}

let warnedOfNested = false;

export function engineName(asked: `${Propagation}`): EnginePropagation {
  return asked === 'NESTED' ? 'REQUIRES_NEW' : asked;
}

/** What the engine does for one of typeorm-transactional's propagations. Call it in the call's own context. */
export function translate(asked: `${Propagation}`, around: Scope | undefined, singleConnection: boolean): Translation {
  if (asked === 'NESTED') warnOfNested();
  const propagation = engineName(asked);
  if (singleConnection && around?.live) return onSingleConnection(propagation, around);
  const ownHooks = around ? asked === 'NOT_SUPPORTED' : asked === 'NEVER' || asked === 'SUPPORTS';
  return { propagation, ownHooks };
}

/** SQLite cannot suspend a transaction. A new one is a savepoint, and NOT_SUPPORTED only hides it from inner calls. */
function onSingleConnection(asked: EnginePropagation, { transaction }: Scope): Translation {
  const context = getTransactionalContext();
  const hidden = context.get(SET_ASIDE) === transaction;
  if (asked === 'REQUIRES_NEW' || (asked === 'REQUIRED' && hidden)) {
    context.set(SET_ASIDE, undefined);
    return { propagation: 'NESTED', ownHooks: true };
  }
  if (asked === 'NOT_SUPPORTED') {
    context.set(SET_ASIDE, transaction);
    return { propagation: 'SUPPORTS', ownHooks: !hidden };
  }
  if (!hidden) return { propagation: asked, ownHooks: false };
  // The engine still sees the transaction, so NEVER is the way to have MANDATORY refused.
  return { propagation: asked === 'MANDATORY' ? 'NEVER' : 'SUPPORTS', ownHooks: true };
}

function warnOfNested(): void {
  if (warnedOfNested) return;
  warnedOfNested = true;
  warn(
    'Propagation.NESTED begins an independent transaction, as in typeorm-transactional. Write REQUIRES_NEW to keep ' +
      "that, or use propagation 'NESTED' from 'locked-transactional' for a savepoint.",
  );
}
