import type { Substitution } from './world/loader';

/** One of the invariant's checks, taken out of the engine. The simulator must notice. */
export interface Mutation {
  name: string;
  substitutions: Substitution[];
  /** A seed that caught it once, to try first. `npm run simulate -- --mutation <name>` finds one. */
  seed?: number;
}

function without(
  name: string,
  seed: number | undefined,
  ...changes: [file: string, text: string, by?: string][]
): Mutation {
  return { name, seed, substitutions: changes.map(([file, text, replacement = '']) => ({ file, text, replacement })) };
}

const BEGIN = 'engine/steps/begin.ts';
const COMPLETION = 'engine/transaction/completion.ts';
const AUTOCOMMIT = 'engine/autocommit.ts';

export const MUTATIONS: Mutation[] = [
  without('check-before-begin', 49, [BEGIN, 'check(call.reliance.grants);\n    await sendBegin', 'await sendBegin']),
  without('check-after-begin', undefined, [BEGIN, 'check([...outer, ...call.reliance.grants]);']),
  without('confirm-after-begin', undefined, [BEGIN, 'await confirm(outer, false);']),
  without('check-before-queue', undefined, [
    BEGIN,
    'check(call.reliance.grants);\n  return takeKeys',
    'return takeKeys',
  ]),
  without('abort-on-loss', undefined, [BEGIN, 'transaction.abortOnLoss(owned.reliedAtStart);']),
  without('check-in-gate', undefined, ['engine/gate.ts', 'check(context?.relied ?? NO_GRANTS);']),
  without('check-before-autocommit', 54, [AUTOCOMMIT, 'check(relied);']),
  without('confirm-before-autocommit', undefined, [AUTOCOMMIT, 'await confirm(context.relied, statement.writes());']),
  without('transaction-for-autocommit', undefined, [
    AUTOCOMMIT,
    'sendIn && needsTransaction',
    'sendIn && false && needsTransaction',
  ]),
  without('check-before-commit', 180, [COMPLETION, 'check(relied);']),
  without('confirm-before-commit', 189, [COMPLETION, 'confirm(relied, true, session);', 'undefined;']),
  without('keys-kept-during-commit', undefined, [
    'engine/invariant.ts',
    'if (kept.length === 0) return stored;',
    'return stored;',
  ]),
  without('late-key-check', undefined, ['engine/steps/take-keys-in-transaction.ts', 'check(outer);']),
  without('late-key-confirm', undefined, ['engine/steps/take-keys-in-transaction.ts', 'await confirm(outer, false);']),
  without('plain-lock-check-start', undefined, ['engine/steps/without-transaction.ts', 'check(call.grants);']),
  without('plain-lock-check-end', undefined, ['engine/steps/without-transaction.ts', 'check(unproven);']),
  without('reliance', undefined, ['locks/grant.ts', 'this.#dependents > 0 || (', '(']),
  without('kept-guards', undefined, ['engine/transaction/session.ts', 'return control.keepGuards(', 'return void (']),
  without('lost-on-abort', undefined, ['engine/transaction/transaction.ts', 'this.grants.loseAll(reason);']),
  without('guard-savepoint', undefined, ['sql/postgres.ts', 'take, statements.PROTECT]', 'take]']),
  without('read-barrier', undefined, ['engine/statement-rules.ts', 'barriers.set(grant, barrier);']),
  without('outlasting-write', undefined, ['engine/gate.ts', 'if (writes && relied', 'if (false && relied']),
];
