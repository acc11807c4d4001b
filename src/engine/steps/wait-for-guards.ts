import { setTimeout as sleep } from 'node:timers/promises';
import type { GuardResult } from '../../contracts/control';
import { UNKNOWN_METHOD } from '../../contracts/inspector';
import { crossedLocks } from '../../locks/deadlock-watch';
import { Timer } from '../../support/clock';
import { DATABASE_ANSWER_MS, GUARD_SLICE_MS, LAST_ANSWER_MS, OUTWAIT_HEAD_START_MS } from '../../support/limits';
import { deferred, settlesWithin } from '../../support/promises';
import type { Call } from '../call';
import type { Pool } from '../pool';
import { NO_ANSWER } from './connect';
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
  /** Called when an attempt has got them in time. */
  held?(): void;
}

/**
 * Repeats an attempt at the guards until they are held. A cancellation or a silent server ends the wait at once,
 * with the attempt still under way.
 */
export function waitForGuards(request: CallRequest, wait: GuardWait): Promise<void> {
  request.budget.enter('guard');
  return new Retries(request, wait).result.promise;
}

class Retries {
  readonly result = deferred();
  readonly #startedAt = performance.now();
  readonly #deadline: number;
  readonly #pool: Pool;
  readonly #stopListening: () => void;
  #sliceMs = GUARD_SLICE_MS;
  #timer: Timer | undefined;
  #ended = false;

  constructor(
    private readonly request: CallRequest,
    private readonly wait: GuardWait,
  ) {
    this.#deadline = this.#startedAt + request.budget.remainingMs + DATABASE_ANSWER_MS;
    this.#pool = request.call.plan.configuration.pool;
    this.#stopListening = request.call.onCancel(this.#fail);
    this.#attempt(this.#startedAt);
  }

  #attempt(askedAt: number): void {
    const { wait } = this;
    const waitMs = wait.line && !wait.line.isFront ? 0 : Math.min(this.request.budget.remainingMs, this.#sliceMs);
    const answered = (result: GuardResult): void => {
      this.#pool.noteSilence(false);
      if (result !== 'held') return void this.#retry(result, askedAt).catch(this.#fail);
      if (!this.#ended) wait.held?.();
      this.#end();
      this.result.resolve();
    };
    this.#timer?.clear();
    this.#timer = new Timer(waitMs + DATABASE_ANSWER_MS, () => this.#noteSilence());
    wait.inTurn(() => wait.attempt(waitMs)).then(answered, this.#fail);
  }

  async #retry(result: GuardResult, askedAt: number): Promise<void> {
    const { request, wait } = this;
    const { budget, call } = request;
    budget.noteContention();
    if (result === 'deadlock' && !isBystander(call, wait)) {
      throw crossedLocks(wait.keys[0] ?? '', otherKeys(request, wait.keys));
    }
    if (this.#ended) return;
    if (budget.remainingMs === 0 && !mayFaceHeadStart(call, askedAt - this.#startedAt)) {
      this.#timer?.clear();
      throw await whyRefused(request, wait);
    }
    wait.line?.stepForward();
    // A joined call's statement outlasts a cancellation, and holds up its transaction.
    if (performance.now() - askedAt >= this.#sliceMs && (await isBehindSharers(wait))) {
      this.#sliceMs = call.joins ? this.#sliceMs * 2 : BEHIND_SHARERS_MS;
    }
    // Some databases can only try.
    if (performance.now() - askedAt < POLL_MS) await sleep(1 + Math.random() * POLL_MS);
    if (!this.#ended) this.#attempt(performance.now());
  }

  #noteSilence(): void {
    const giveUp = (): void => this.#fail(this.request.budget.overloaded(this.wait.keys[0], NO_ANSWER));
    this.#pool.noteSilence(true);
    this.#timer = new Timer(this.#deadline - performance.now(), giveUp);
  }

  readonly #fail = (error: unknown): void => {
    this.#end();
    this.result.reject(error);
  };

  #end(): void {
    this.#ended = true;
    this.#timer?.clear();
    this.#stopListening();
  }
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
