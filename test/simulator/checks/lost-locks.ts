import { describeError, type Failure } from '../failure';
import {
  errorName,
  hasJoined,
  nameOf,
  type Call,
  type History,
  type Holder,
  type Reliance,
  type Statement,
} from '../programs/history';
import { asksForKeys, LEASE_MS } from '../programs/program';
import type { Evidence } from './evidence';

const LATE_WORK_MS = 1000;
const GIVEN_UP = ['TransactionTimeoutError', 'LockLostError'];

/** Whether the holder's transaction, or else its own call, was answered with a timeout or a lost lock before `at`, while its method ran. */
function wasLost({ first, transaction, call }: Holder, at: number): boolean {
  const { answer } = transaction?.owner ?? call;
  if (!(transaction ? first : !call.scope) || !answer || !GIVEN_UP.includes(errorName(answer) ?? '')) return false;
  return answer.at < at && answer.at < (call.methodEnd?.at ?? Infinity);
}

/** Nothing is sent, not even BEGIN, for code that relies on a key which its process knows to be gone. */
export function* checkWorkAfterLoss(history: History, evidence: Evidence): Generator<Failure> {
  const kind = 'work after a lost lock';
  for (const statement of history.statements) {
    const lost = statement.covered.find((holder) => wasLost(holder, statement.sentAt ?? 0));
    if (lost) yield { kind, detail: `${nameOf(statement)} was sent after ${nameOf(lost.call)} had lost ${lost.key}` };
    const ended = statement.covered.find(
      (holder) => holder.first && holder.guarded && evidence.committedAfterLoss(statement, holder),
    );
    if (ended)
      yield {
        kind,
        detail: `${nameOf(statement)} was committed after the session that guarded ${ended.key} for ${nameOf(ended.call)} had ended`,
      };
  }
  for (const call of history.calls.filter((each) => each.transaction?.owner === each)) {
    const lost = call.relies?.sure.find((holder) => wasLost(holder, call.madeAt));
    if (lost)
      yield { kind, detail: `${nameOf(call)} began a transaction after ${nameOf(lost.call)} had lost ${lost.key}` };
  }
}

/** A BEGIN is out of order if every call that it could be for relies on a lost key. */
export function* checkBegins({ begins, calls, statements, evictions }: History): Generator<Failure> {
  for (const { process, at } of begins) {
    // An eviction begins a transaction of its own.
    if (evictions.some((each) => each.process === process && each.madeAt < at && at < (each.answeredAt ?? Infinity)))
      continue;
    const isWaiting = (work: Call | Statement, startedAt: number | undefined): boolean =>
      work.process === process && work.madeAt < at && at < (startedAt ?? work.answer?.at ?? Infinity);
    const waiting = calls.filter((call) => isWaiting(call, call.startedAt));
    const isDoomed = ({ step, inherited }: Call): boolean =>
      !asksForKeys(step) && inherited.sure.some((holder) => wasLost(holder, at));
    if (waiting.length === 0 || !waiting.every(isDoomed) || statements.some((each) => isWaiting(each, each.sentAt)))
      continue;
    yield {
      kind: 'work after a lost lock',
      detail: `BEGIN was sent for ${nameOf(waiting[0])}, which relies on a lost key`,
    };
  }
}

/** A joined call loses the keys that were taken in its transaction, if that rolls back under it. */
function mayHaveLostKey(call: Call): boolean {
  if (!call.relies || !call.scope) return false;
  // After a rollback it keeps its callers' keys for a second only.
  if (call.scope.parent && call.answer?.failed && call.tookMs! > LATE_WORK_MS) return true;
  if (!call.transaction) return call.step.keys.length > 0;
  const { holders, owner } = call.transaction;
  if (call.step.keys.length === 0 && holders.every(({ key }) => owner.step.keys.includes(key))) return false;
  const { answer, methodEnd } = owner;
  return hasJoined(call) && !!answer?.failed && (methodEnd?.at ?? 0) < (call.methodEnd?.at ?? Infinity);
}

/** Under a lock with no guard, transactions take turns at its key, and that wait can close a cycle. */
function isDeadlockVictim({ answer, inherited }: Call): boolean {
  const waited = ['DeadlockError', 'LockTimeoutError'].includes(errorName(answer) ?? '');
  if (waited) return inherited.maybe.some(({ transaction }) => !transaction);
  return /^SqlError: (40P01|1213)/.test(describeError(answer?.error));
}

/** Its session cannot be confirmed meanwhile. */
function blockedForALease({ tookMs = 0, sentAt }: Statement): boolean {
  return sentAt !== undefined && tookMs > LEASE_MS;
}

/** A plain lock's time limit also binds its last check, and the work that it did not await. */
function ranOutAfterMethod(call: Call, { calls, statements }: History): boolean {
  const { startedMs, step, scope } = call;
  if (scope || startedMs === undefined || step.options.timeoutMs === undefined) return false;
  const isOn = ({ maybe }: Reliance): boolean => maybe.some((holder) => holder.call === call);
  const bound = [
    call,
    ...calls.filter(({ inherited }) => isOn(inherited)),
    ...statements.filter(({ relies }) => isOn(relies)),
  ];
  return bound.some(({ answeredMs = 0 }) => answeredMs >= startedMs + step.options.timeoutMs!);
}

/** Whether nothing has happened that may cost a lock. */
export function isCalm(history: History, evidence: Evidence): boolean {
  const { calls, statements } = history;
  if (calls.some((call) => ranOutAfterMethod(call, history))) return false;
  const timedOut = calls.some(
    ({ answer, step, tookMs = 0 }) =>
      // A member that holds up its batch for waitMs is given up on in the same way.
      /^TransactionTimeoutError|^DeadlockError.* runs in a batch/.test(describeError(answer?.error)) ||
      tookMs >= (step.options.timeoutMs ?? Infinity),
  );
  return !(evidence.troubled || timedOut || statements.some(blockedForALease) || calls.some(mayHaveLostKey));
}

/** While nothing goes wrong no lock is lost, and every audit is stored. */
export function* checkCalmRun(history: History, evidence: Evidence): Generator<Failure> {
  const { calls, statements } = history;
  const lost = [...statements, ...calls].find(({ answer }) => errorName(answer) === 'LockLostError');
  if (lost)
    yield { kind: 'needless LockLostError', detail: `${nameOf(lost)} got ${describeError(lost.answer!.error)}` };

  // Transactions that await a second connection can exhaust a small pool, and so can those that wait for a key.
  const waitedInVain = calls.some(
    ({ step, answer }) => step.keys.length > 0 && errorName(answer) === 'LockTimeoutError',
  );
  const starved = evidence.smallPool && (history.secondConnections().length > 0 || waitedInVain);
  // The session that keeps a guard serves the statements under it, however full the pool is.
  for (const statement of history.secondConnections().length > 0 ? [] : statements) {
    if (errorName(statement.answer) !== 'LockTimeoutError' || !statement.covered.some(({ guarded }) => guarded))
      continue;
    yield { kind: 'starved statement', detail: `${nameOf(statement)} got ${describeError(statement.answer!.error)}` };
  }
  for (const call of calls) {
    if (!call.step.audit || !call.answer?.failed || isDeadlockVictim(call)) continue;
    // A joined call's audit keeps the key from its siblings, and so their transaction keeps its connection.
    const holdsUpSiblings = evidence.smallPool && call.inherited.sure.some((holder) => hasJoined(holder.call));
    if ((starved || holdsUpSiblings) && errorName(call.answer) === 'LockTimeoutError') continue;
    yield { kind: 'failed audit', detail: `${nameOf(call)} got ${describeError(call.answer.error)}` };
  }
}
