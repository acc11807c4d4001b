import { setTimeout as sleep } from 'node:timers/promises';
import type { GuardResult } from '../../contracts/control';
import { UNKNOWN_METHOD } from '../../contracts/inspector';
import { crossedLocks } from '../../locks/deadlock-watch';
import { Timer } from '../../support/clock';
import { DATABASE_ANSWER_MS, GUARD_SLICE_MS, LAST_ANSWER_MS, OUTWAIT_HEAD_START_MS } from '../../support/limits';
import { settlesWithin } from '../../support/promises';
import type { Call } from '../call';
import type { Pool } from '../pool';
import type { GuardAttempts } from './guard-attempts';
import type { PlaceInLine } from './guard-line';
import type { CallRequest } from './lock-request';

const POLL_MS = 5;
const FILE_IN_USE = 'Another process is writing to the database. Try again later, or raise waitMs.';

/** A writer would lose its place to new sharers each time that it asks again. */
const BEHIND_SHARERS_MS = 3_600_000;
/** After a look has found no name, the callers that are refused next are spared it. */
const LOOK_AGAIN_MS = 50;

const fruitlessLooks = new WeakMap<Pool, { key: string; at: number }>();

export interface GuardWait {
  readonly keys: readonly string[];
  readonly guards: GuardAttempts;
  readonly line?: PlaceInLine | undefined;
  /** Runs the task in its turn on the connection. */
  inTurn<T>(task: () => Promise<T>): Promise<T>;
  attempt(waitMs: number): Promise<GuardResult>;
}

/**
 * Repeats an attempt at the guards until they are held. A cancellation or a silent server ends the wait at once,
 * with the attempt still under way.
 */
export function waitForGuards(request: CallRequest, wait: GuardWait): Promise<void> {
  const { keys, line } = wait;
  const { budget, call } = request;
  budget.enter('guard');
  return new Promise((resolve, reject) => {
    let ended = false;
    const end = (): void => {
      ended = true;
      timer?.clear();
      stopListening();
    };
    const fail = (error: unknown): void => (end(), reject(error));
    const { pool } = call.plan.configuration;
    const startedAt = performance.now();
    const deadline = startedAt + budget.remainingMs + DATABASE_ANSWER_MS;
    const silent = (): void => {
      pool.noteSilence(true);
      const giveUp = (): void =>
        fail(budget.overloaded(keys[0], 'The database did not answer. Check the connection to it.'));
      timer = new Timer(deadline - performance.now(), giveUp);
    };
    let timer: Timer | undefined;
    const stopListening = call.onCancel(fail);
    const repeat = async (): Promise<void> => {
      for (let sliceMs = GUARD_SLICE_MS; !ended;) {
        const askedAt = performance.now();
        const waitMs = line && !line.isFront ? 0 : Math.min(budget.remainingMs, sliceMs);
        timer?.clear();
        timer = new Timer(waitMs + DATABASE_ANSWER_MS, silent);
        const result = await wait.inTurn(() => wait.attempt(waitMs));
        pool.noteSilence(false);
        if (result === 'held') return (end(), resolve());
        budget.noteContention();
        if (result === 'deadlock' && !isBystander(call, wait))
          throw crossedLocks(keys[0] ?? '', otherKeys(request, keys));
        if (ended) return;
        if (budget.remainingMs === 0 && !mayFaceHeadStart(call, askedAt - startedAt))
          throw (timer.clear(), await whyRefused(request, wait));
        line?.stepForward();
        // A joined call's statement outlasts a cancellation, and holds up its transaction.
        if (performance.now() - askedAt >= sliceMs && (await isBehindSharers(wait))) {
          sliceMs = call.joins ? sliceMs * 2 : BEHIND_SHARERS_MS;
        }
        // Some databases can only try.
        if (performance.now() - askedAt < POLL_MS) await sleep(1 + Math.random() * POLL_MS);
      }
    };
    repeat().catch(fail);
  });
}

/** A call that has its leases may find a guard with another process's head start, which is no holder and soon leaves. */
function mayFaceHeadStart({ plan: { configuration } }: Call, waitedMs: number): boolean {
  return (
    configuration.store !== undefined && !configuration.database.singleConnection && waitedMs < OUTWAIT_HEAD_START_MS
  );
}

async function isBehindSharers({ guards, inTurn }: GuardWait): Promise<boolean> {
  return (await inTurn(() => guards.findBlockers()).catch(() => [])).some(({ shared }) => shared);
}

async function whyRefused({ budget, call }: CallRequest, { keys, guards, inTurn }: GuardWait): Promise<Error> {
  const [key] = keys;
  if (key === undefined) return call.plan.keys.length > 0 ? budget.busy(key) : budget.overloaded(key, FILE_IN_USE);
  const { pool } = call.plan.configuration;
  const last = fruitlessLooks.get(pool);
  if (last?.key === key && performance.now() - last.at < LOOK_AGAIN_MS) return budget.busy(key);
  const look = inTurn(async () => {
    const [blocker] = await guards.findBlockers();
    return blocker && guards.identify(blocker);
  }).catch(() => undefined);
  const found = (await settlesWithin(look, LAST_ANSWER_MS)) ? await look : undefined;
  if (found?.holder && found.holder.method !== UNKNOWN_METHOD) return budget.busy(found.key, found.holder);
  fruitlessLooks.set(pool, { key, at: performance.now() });
  return budget.busy(found?.key ?? key);
}

/** The database may end the wait of a call that is merely queued in a cycle. It has nothing to give up, and asks again. */
function isBystander({ joins }: Call, { guards }: GuardWait): boolean {
  return !joins?.transaction.touched && !guards.holdsOthers;
}

function otherKeys(request: CallRequest, wanted: readonly string[]): string[] {
  const held = request.blockedGrants().filter(({ space }) => space !== undefined);
  return [...new Set(held.map(({ key }) => key))].filter((key) => !wanted.includes(key));
}
