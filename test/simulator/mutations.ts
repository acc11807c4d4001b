import type { FailureKind } from './failure';
import type { Substitution } from './world/loader';

/** One of the engine's checks or promises, taken out. The simulator must notice. */
export interface Mutation {
  name: string;
  substitutions: Substitution[];
  /** A seed that caught it once, to try first. `npm run simulate -- --mutation <name>` finds one. */
  seed?: number;
  /** The check that must notice, if it is there to show that one can fail. */
  kind?: FailureKind;
}

function without(
  name: string,
  seed: number | undefined,
  ...changes: [file: string, text: string, by?: string][]
): Mutation {
  return { name, seed, substitutions: changes.map(([file, text, replacement = '']) => ({ file, text, replacement })) };
}

function shownBy(kind: FailureKind, ...mutation: Parameters<typeof without>): Mutation {
  return { ...without(...mutation), kind };
}

const INVARIANT = 'engine/invariant.ts';
const COMPLETION = 'engine/transaction/completion.ts';
const AUTOCOMMIT = 'engine/autocommit.ts';
const ATTEMPTS = 'engine/steps/guard-attempts.ts';
const PLAIN = 'engine/steps/without-transaction.ts';
const HOLDS = 'engine/holds.ts';
const RULES = 'engine/statement-rules.ts';
const ONCE = 'results/run-once.ts';
const RECEIPT = 'results/receipt.ts';
const LOST_COMMIT = 'engine/transaction/lost-commit.ts';
const INHERITANCE = 'engine/inheritance.ts';
const BATCH = 'batch/batch.ts';

export const MUTATIONS: Mutation[] = [
  without('check-before-begin', 49, [
    'engine/steps/begin.ts',
    'check(call.reliance.grants);\n    await sendBegin',
    'await sendBegin',
  ]),
  without('check-after-guard', 3049, [INVARIANT, 'check(outer);']),
  without('confirm-after-guard', 3049, [INVARIANT, 'await confirm(outer, false);']),
  without('check-in-gate', 132, ['engine/gate.ts', 'check(context?.reliedWithin(transaction) ?? NO_GRANTS);']),
  without('check-before-autocommit', 56, [AUTOCOMMIT, 'check(relied);']),
  without('confirm-before-autocommit', 56, [AUTOCOMMIT, 'await confirm(context.relied, statement.writes());']),
  shownBy('starved statement', 'transaction-for-autocommit', 144, [
    AUTOCOMMIT,
    'sendIn && needsTransaction',
    'false && needsTransaction',
  ]),
  without('check-before-commit', 1010, [COMPLETION, 'check(transaction.relied);']),
  without('confirm-before-commit', 1010, [COMPLETION, 'confirm(relied, true, session);', 'undefined;']),
  without('keys-kept-during-commit', 14257, [INVARIANT, 'if (kept.length === 0) return stored;', 'return stored;']),
  without('reliance', 2, ['locks/grant.ts', 'this.#dependents > 0 || (', '(']),
  shownBy('left held', 'head-start-given-back', 13, [
    'engine/steps/head-start.ts',
    'if (this.#session) this.#giveBack(this.#session);',
  ]),
  without('answer-of-head-start', 33, [
    'engine/steps/begin.ts',
    'result ?? send()',
    "(result ? ('held' as const) : send())",
  ]),
  without('snapshot-of-head-start', 499, ['engine/steps/head-start.ts', '!(await control.keepsSnapshot())', 'true']),
  without('kept-guards', 154, ['engine/transaction/session.ts', 'return control.keepGuards(', 'return void (']),
  shownBy('left held', 'locks-of-unanswered-statement', 3634, [
    'sql/postgres-session-locks.ts',
    'this.addStrays(moved)',
    'void 0',
  ]),
  shownBy('never settled', 'row-wait-before-rollback', 400, [
    'engine/steps/row-wait.ts',
    'void child.session.interrupt();',
  ]),
  shownBy('lost update', 'key-kept-for-unanswered-commit', 64673, [
    INVARIANT,
    'if ((grant.findGuard() ?? except) === except) continue;',
    'continue;',
  ]),
  shownBy('lost update', 'guard-open-under-commit', 395, [
    'engine/transaction/session.ts',
    'if (!commits) return;',
    'return;',
  ]),
  shownBy('lost update', 'reads-behind-unanswered-commit', 2297, [INVARIANT, 'holdBackReads(grant)', '() => {}']),
  shownBy('lost update', 'reads-behind-given-up-call', 197, [INHERITANCE, '.then(holdBackReads(root))']),
  shownBy('lost update', 'revoked-inheritance', 1397, [INHERITANCE, 'relied.filter(({ stands }) => stands)', '[]']),
  without('lost-on-abort', 40, ['engine/transaction/transaction.ts', 'this.grants.loseAll(reason);']),
  without('guard-savepoint', 613, ['sql/postgres-begin.ts', 'take, statements.PROTECT]', 'take]']),
  without('read-barrier', 252, [RULES, 'barriers.set(grant, barrier);']),
  shownBy('lost update', 'transactions-of-ended-callers', 69536, ['engine/call.ts', '...forgotten, ']),
  without('older-snapshot', 556, [RULES, 'if (keeps) throw', 'if (false) throw']),
  without('outlasting-write', 2913, [RULES, 'of writes() ? foreign : []', 'of []']),
  shownBy('overlapping holders', 'exclusive-guard', 1, [
    ATTEMPTS,
    'root.mode === SHARED',
    "root.mode.kind !== 'semaphore'",
  ]),
  shownBy('overlapping holders', 'refused-upgrade', 110, [
    'locks/mode.ts',
    'held !== SHARED || wanted !== EXCLUSIVE',
    'true',
  ]),
  without('guard-of-plain-lock', 6, [PLAIN, 'session.canKeepGuards ? call.grants : []', '[]']),
  shownBy('overlapping holders', 'guard-option', 39, [PLAIN, '!plan.settings.guard ||', 'true ||']),
  shownBy('overlapping holders', 'outer-key-kept-during-commit', 880, [
    INVARIANT,
    'guard !== except || parent',
    'guard !== except',
  ]),
  shownBy('too many holders', 'permits-in-database', 240, [
    ATTEMPTS,
    'nameOf(key), root.mode.limit)',
    'nameOf(key), root.mode.limit + 1)',
  ]),
  shownBy('too many holders', 'permits-in-queue', 181, [
    'locks/mode.ts',
    'ahead < mode.limit',
    "ahead < mode.limit + Number(mode.kind === 'semaphore')",
  ]),
  without('permit-that-was-free', 116, ['sql/postgres-begin.ts', 'row?.taken ?? NaN', 'row?.taken ?? 0']),
  shownBy('minimum hold cut short', 'guard-of-minimum-hold', 116, [HOLDS, 'ms, keepsGuard(root),', 'ms, false,']),
  shownBy('minimum hold cut short', 'start-of-minimum-hold', 227, [HOLDS, 'root.aloneSince', 'root.since']),
  shownBy('work after a lost lock', 'lost-on-timeout', 51, [
    'engine/steps/give-up.ts',
    'grant.lose(outOfTime(grant.key, error))',
    'void grant',
  ]),
  shownBy('work after a lost lock', 'sessions-ended-by-evict', 37, [
    'inspect/evict.ts',
    'await endSessions(inspector, guards, key)',
    'void 0',
  ]),
  shownBy('left held', 'notes-withdrawn', 29, ['engine/note-board.ts', 'void this.#posted?.abort()', 'undefined']),
  shownBy('ran twice', 'replay', 18, [ONCE, 'if (stored) return replay', 'if (false) return replay']),
  shownBy('ran twice', 'stored-result', 18, [
    ONCE,
    'table.store(id, { fingerprint, result }, ttlMs)',
    'Promise.resolve()',
  ]),
  shownBy('wrong result', 'replayed-value', 18, [ONCE, 'failed: false, value }', 'failed: false }']),
  shownBy('wrong result', 'method-skipped-by-replay', 18, [
    ONCE,
    'if (stored) return replay',
    'if (stored) await perform();\n  if (stored) return replay',
  ]),
  shownBy('wrong result', 'fingerprint', 78, [ONCE, 'stored.fingerprint !== fingerprint', 'false']),
  shownBy('wrong result', 'stored-fingerprint', 198, [ONCE, '{ fingerprint, result }', '{ result }']),
  shownBy('wrong result', 'repeat-of-batch-member', 748, [BATCH, ' && !call.restsOnClaim']),
  shownBy('unknown commit', 'repeat-in-batch', 3378, [BATCH, 'return hasNoStake &&', 'return false &&']),
  shownBy('unknown commit', 'receipt-for-idempotency-key', 18, [ONCE, 'confirmCommit(transaction, plan);', ';']),
  shownBy('unknown commit', 'receipt-for-confirm-commit', 118, [
    'results/dispatch.ts',
    'settings.confirmCommit &&',
    'false &&',
  ]),
  shownBy('unknown commit', 'second-question', 118, [
    RECEIPT,
    'if (this.#configuration.closing.raised) break;',
    'break;',
  ]),
  shownBy('untrue answer', 'receipt-not-found', 25, [LOST_COMMIT, 'await receipt.find()', 'true']),
  shownBy('untrue answer', 'receipt-found', 18, [LOST_COMMIT, 'await receipt.find()', 'false']),
  shownBy('untrue answer', 'claim-of-receipt', 35, [
    RECEIPT,
    'await table.claim(this.#id, VOID_RECEIPT_MS, VOID)',
    "await table.run(`SELECT fingerprint, result AS answer FROM ${table.name} WHERE id = '${this.#id}' ` + `AND result IS NOT NULL AND expires_at > ${table.now}`).then(({ rows }) => rows[0] && { result: rows[0].answer })",
  ]),
];
