import type { Call } from '../engine/call';
import { Context } from '../engine/context';
import { setReadBarrier, type ReadBarrier } from '../engine/statement-rules';
import { letNextIn, performIn, runAfterHooks, timedOut } from '../engine/steps/complete';
import { commit, rollBack } from '../engine/transaction/completion';
import type { Scope } from '../engine/transaction/scope';
import { TransactionGrants } from '../engine/transaction/transaction-grants';
import { DeadlockError } from '../errors';
import type { Grant } from '../locks/grant';
import type { LockQueue } from '../locks/lock-queue';
import type { LockRequest } from '../locks/lock-request';
import { assert } from '../support/assert';
import { Timer } from '../support/clock';
import { DATABASE_ANSWER_MS, DEADLOCK_CHECK_MS, MAX_BATCH_MS, SLOW_MEMBER_MS } from '../support/limits';
import { deferred, failure, ignore, type Outcome, type Wait } from '../support/promises';
import { quote } from '../support/quote';
import { sharedError, stale } from './failures';
import { Member } from './member';

const MAX_MEMBERS = 32;

/** The batch that a waiter has been invited into, by the grant that it was given. */
export const invitations = new WeakMap<Grant, Batch>();

/** Calls that were queued on the same keys, run one after another in one transaction. */
export class Batch {
  readonly #ended = deferred<Outcome<unknown>>();
  readonly #grants: readonly Grant[];
  #endedAt = Infinity;
  #takesMore = true;
  #hasWork = false;
  #memberDone = deferred();

  constructor(
    private readonly leader: Call,
    private readonly root: Scope,
    private readonly queue: LockQueue,
    private readonly tag: string,
  ) {
    this.#grants = root.grants.initial;
  }

  /** The leader gives its grants to the batch, and is its first member. */
  async lead(call: Call, request: LockRequest): Promise<Outcome<unknown>> {
    const { root } = this;
    const { transaction } = root;
    const begun = deferred();
    const own = begun.promise.then(() => this.runMember(call, request));
    // The ORM's own listeners run in the transaction too.
    const context = new Context(undefined, undefined, transaction.database.resource, root);
    const shared = await context.run(async (): Promise<Outcome<unknown>> => {
      try {
        await transaction.announce('afterBegin')?.catch((error: unknown) => transaction.abort(error));
        begun.resolve();
        await this.#inviteMembers();
        if (root.hasWorkLeft) await root.unlessAborted(root.finishWork());
        await commit(root, { workEnded: ignore, commitSent: () => letNextIn(call, root) });
        return { failed: false, value: undefined };
      } catch (error) {
        await rollBack(root, error);
        return failure(sharedError(call, transaction, error));
      }
    });
    context.end();
    await transaction.release();
    this.#endedAt = performance.now();
    this.#ended.resolve(shared);
    if (root.hooks.size > 0) await runAfterHooks(root, undefined, shared, call.reporter);
    return own;
  }

  /** Runs in the member's own async context. */
  async runMember(call: Call, request: LockRequest): Promise<Outcome<unknown>> {
    const { transaction } = this.root;
    let own: Outcome<unknown>;
    let member: Member | undefined;
    let closed: (() => void) | undefined;
    try {
      for (const grant of this.#grants.slice(call.grants.length)) {
        const nested = this.#nest(request, grant);
        call.addGrant(nested instanceof Promise ? await nested : nested);
      }
      member = new Member(this.root, new TransactionGrants(call.grants, transaction.grants), this.#ended.promise);
      for (const grant of call.grants) setReadBarrier(grant, this.#barrierFor(call, member));
      closed = call.reporter.acquired(call.budget, call.grants, call.plan.settings.longHoldMs);
      own = await this.#perform(member, call);
    } catch (error) {
      own = failure(error);
    }
    const { grants } = call;
    void (member ? member.grants.close() : call.closeGrants());
    // A child that outlives the member keeps the keys, so nobody else may have them.
    if (!grants.every(({ ended }) => ended.raised)) this.#takesMore = false;
    this.#memberDone.resolve();
    // Even an error may rest on what earlier members wrote, so it waits for their commit.
    const shared = await this.#ended.promise;
    const causedIt = own.failed && own.error === transaction.failed.reason && !transaction.control.committedEarly;
    const outcome = shared.failed && !causedIt ? shared : own;
    if (member) call.reporter.completed(transaction, member.completion, outcome.failed ? outcome.error : undefined);
    closed?.();
    // A repeat of an older request has no work in the batch, and no receipt that could settle a lost COMMIT.
    const hasNoStake = call.plan.idempotency !== undefined && !call.restsOnClaim;
    return hasNoStake && (!own.failed || transaction.state === 'unknown') ? own : outcome;
  }

  #nest(request: LockRequest, grant: Grant): Grant | Promise<Grant> {
    return this.leader.plan.configuration.locks.acquire(request, grant.key, grant);
  }

  #perform(member: Member, call: Call): Promise<Outcome<unknown>> {
    const { transaction } = member;
    const { timeoutMs = Infinity } = call.plan.settings;
    // A member that cannot be undone in time, on a database that has gone silent, takes the batch with it.
    const giveUp = (): void => transaction.abort(timedOut(call));
    const watchdog = timeoutMs < Infinity ? new Timer(timeoutMs + DATABASE_ANSWER_MS, giveUp) : undefined;
    const stopWatching = call === this.leader ? ignore : endSelfWait(member, call);
    const context = call.enter(member);
    return context.run(async () => {
      let startedAt = Infinity;
      const start = (): Wait => member.start().then(() => (startedAt = performance.now()));
      try {
        const outcome = await performIn(member, call, context, start).finally(() => {
          stopWatching();
          if (performance.now() - startedAt > SLOW_MEMBER_MS) this.#takesMore = false;
        });
        await member.unlessAborted(member.release().finally(() => context.end()));
        this.#hasWork = true;
        return outcome;
      } catch (error) {
        await transaction.aborted.race(member.undo(error)).catch(ignore);
        return failure(error);
      } finally {
        watchdog?.clear();
      }
    });
  }

  async #inviteMembers(): Promise<void> {
    const { root, queue } = this;
    const startedAt = performance.now();
    for (let members = 1; ; members += 1) {
      await this.#memberDone.promise;
      if (!this.#takesMore || members === MAX_MEMBERS || performance.now() - startedAt > MAX_BATCH_MS) return;
      // A key that a member has added would block others, and later members, for the rest of the batch.
      if (!root.healthy || root.grants.late.length > 0 || root.transaction.control.committedEarly) return;
      // A call that is no member, such as a subscriber's, may have re-entered the keys, or set holdAtLeastMs.
      if (root.calls.count > 0 || this.#grants.some(({ needed, minimumHold }) => needed || minimumHold?.lasts)) return;
      // Nobody is passed over.
      if (queue.nextRequest?.tag !== this.tag) return;
      this.#memberDone = deferred();
      queue.redirectNext((request) => {
        const grant = this.#nest(request, this.#grants[0] as Grant);
        assert(!(grant instanceof Promise), 'members run one at a time');
        invitations.set(grant, this);
        return grant;
      });
    }
  }

  /** Other connections do not see what earlier members wrote, and the batch's snapshot misses what those store. */
  #barrierFor(call: Call, member: Member): ReadBarrier {
    const first = !this.#hasWork;
    let hasOwnSnapshot = call === this.leader;
    let sentOutside = false;
    return (scope, reads) => {
      if (scope?.transaction === member.transaction) {
        if (hasOwnSnapshot || !reads()) return undefined;
        hasOwnSnapshot = !sentOutside;
        return hasOwnSnapshot ? undefined : refuseSnapshot(call, scope);
      }
      sentOutside = true;
      // The next member probably does the same, and even an insert may check a foreign key. So it should be a first one.
      this.#takesMore = false;
      if (!reads()) return undefined;
      // Its method may be waiting for this very statement, also after the server's own rollback.
      if (member.underWay || member.transaction.state === 'failed') {
        if (first) return undefined;
        throw stale(call);
      }
      return this.#ended.promise.then(({ failed }) => {
        // What its member read may have been an earlier member's work, which is now undone.
        if (failed && !first) throw stale(call);
        return scope && scope.transaction.snapshotAt <= this.#endedAt ? refuseSnapshot(call, scope) : undefined;
      });
    };
  }
}

/** Earlier members are answered only after the COMMIT, so one that awaits such an answer waits for itself. */
function endSelfWait(member: Member, { plan: { method, keys }, selfWaitMs }: Call): () => void {
  const limitMs = Math.max(selfWaitMs, DEADLOCK_CHECK_MS);
  const look = (): void => {
    const leftMs = limitMs - member.transaction.session.idleMs;
    if (leftMs > 0) return void (timer = new Timer(leftMs, look));
    const message =
      `${method} runs in a batch, and has sent no statement for ${limitMs} ms while earlier calls on ${quote(keys[0])} ` +
      'wait for the shared COMMIT. Do not await such a call, or anything slow, in the method; or set batch: false.';
    member.abort(new DeadlockError(message, { key: keys[0] }));
  };
  let timer = new Timer(limitMs, look);
  return () => timer.clear();
}

async function refuseSnapshot(call: Call, scope: Scope): Promise<void> {
  if (await scope.exclusive(() => scope.transaction.control.keepsSnapshot())) throw stale(call);
}
