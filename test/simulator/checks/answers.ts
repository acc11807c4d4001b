import type { Failure } from '../failure';
import { errorName, nameOf, type History, type Scope, type Statement } from '../programs/history';
import type { Evidence } from './evidence';

type Fate = 'stored' | 'undone' | 'unknown';

export function outermost(scope: Scope | undefined): Scope | undefined {
  return scope?.parent ? outermost(scope.parent) : scope;
}

export function fateOfScope(scope: Scope | undefined): Fate {
  if (!scope) return 'stored';
  const { answer, methodEnd } = scope.call;
  if (!answer) return 'unknown';
  if (!answer.failed) return fateOfScope(scope.parent);
  // One that only passed through the method speaks of another transaction.
  return errorName(answer) === 'CommitUnknownError' && answer.error !== methodEnd?.error ? 'unknown' : 'undone';
}

/** What the program was told of a write. */
export function fateOf({ answer, place, transaction, tookMs = 0 }: Statement): Fate {
  if (!answer) return 'unknown';
  // Late work stops waiting for its batch after a second, and then stands alone.
  if (!transaction && tookMs >= 1000 && outermost(place.scope)?.call.step.options.batch) return 'unknown';
  if (!answer.failed) return fateOfScope(place.scope);
  if (errorName(answer) === 'DriverTimeout') return fateOfScope(place.scope) === 'undone' ? 'undone' : 'unknown';
  const cutOff = errorName(answer) === 'SocketError' || errorName(answer) === 'CommitUnknownError';
  return cutOff && !transaction ? 'unknown' : 'undone';
}

/** "Done" means stored, and "failed" means not stored. */
export function* checkAnswers(history: History, evidence: Evidence): Generator<Failure> {
  const kind = 'untrue answer';
  for (const write of history.statements.filter(({ verb }) => verb !== 'read')) {
    const [told, stored] = [fateOf(write), evidence.isStored(write)];
    if (told === 'stored' && stored === false) yield { kind, detail: `${nameOf(write)} was "done", and is not stored` };
    if (told === 'undone' && stored === true) yield { kind, detail: `${nameOf(write)} "failed", and is stored` };
  }
  for (const call of history.calls) {
    const isReplay = call.step.options.idempotencyKey !== undefined && !call.startedAt;
    if (!isReplay && call.answer?.failed === false && call.methodEnd?.failed !== false) {
      yield { kind, detail: `${nameOf(call)} was "done", though its method did not return` };
    }
  }
  for (const { hook, scope } of history.hooks) {
    const told = fateOfScope(scope);
    if ((hook === 'afterCommit' && told === 'undone') || (hook === 'afterRollback' && told === 'stored')) {
      yield { kind, detail: `an ${hook} hook ran for ${nameOf(scope.call)}, whose work was ${told}` };
    }
  }
}
