import type { Lease } from '../contracts/lock-store';
import type { Wait } from '../support/promises';
import type { Grant } from './grant';
import { LeasedQueue } from './leased-queue';
import { EXCLUSIVE, fitsBeside } from './mode';
import { requestBeside } from './shared-leases';
import { observerOf, type Answer } from './store-answers';
import type { Waiter } from './waiter';

/** Enough to hide the round trip to the store. */
const MAX_ASKING = 16;

/** A leased queue that also has sharers, or holders of permits. Each of those gets a lease of its own. */
export class SharingQueue extends LeasedQueue {
  /** Those that have asked, with the store's last answer. */
  #answers: Map<Waiter, Answer | undefined> | undefined;
  /** Out of time, but still owed the store's first answer. */
  #overdue: Set<Waiter> | undefined;

  protected override vacated(grant: Grant): Wait {
    const { mode, terms } = grant;
    if (mode === EXCLUSIVE) return super.vacated(grant);
    const next = this.waiters.first;
    // A sharer's lease is never passed on, since it would keep a writer out for longer.
    const isSame = mode.kind === 'semaphore' && next?.mode.limit === mode.limit && fitsBeside(mode, this.holders);
    if (!isSame || !this.suitsNext(terms.lease)) return terms.lease?.release();
    return void this.grant(next, { lease: terms.lease });
  }

  protected override expire(waiter: Waiter): void {
    if (waiter.mode === EXCLUSIVE) return super.expire(waiter);
    const why = this.#whyWaiting(waiter);
    if (why) return this.refuse(waiter, why);
    const overdue = (this.#overdue ??= new Set()).add(waiter);
    waiter.onSettled(() => overdue.delete(waiter));
    waiter.after(waiter.request.budget.graceMs, () => this.refuse(waiter, this.#whyWaiting(waiter)));
  }

  protected override advance(): void {
    super.advance();
    const { holders, waiters } = this;
    const { mode } = holders[0] ?? waiters.first ?? { mode: EXCLUSIVE };
    if (mode === EXCLUSIVE) return;
    let waiter = waiters.first;
    for (let ahead = 0; waiter && ahead < MAX_ASKING; waiter = waiter.next, ahead += 1) {
      // An exclusive waiter that is next asks already, so that the store holds back the sharers of other processes.
      if (waiter.mode === EXCLUSIVE) return ahead === 0 && !this.hasSpare ? this.ask(waiter) : undefined;
      if (!fitsBeside(waiter.mode, holders, ahead)) return;
      this.ask(waiter);
    }
  }

  protected override ask(waiter: Waiter, fair = waiter.request.fair): void {
    if (waiter.mode === EXCLUSIVE) return super.ask(waiter, fair);
    const answers = (this.#answers ??= new Map());
    if (answers.has(waiter) || waiter.settled) return;
    answers.set(waiter, undefined);
    if (fitsBeside(waiter.mode, this.holders)) waiter.request.budget.enter('lease');
    // Never at once, since each answer lets the next waiter ask.
    const observer = observerOf(
      { waiter },
      (lease) => queueMicrotask(() => this.#granted(waiter, lease)),
      (answer) => queueMicrotask(() => this.#answered(waiter, answer)),
    );
    const ticket = requestBeside(this.store, waiter.mode, this.leaseRequest(waiter, fair), observer);
    waiter.onSettled(() => (answers.delete(waiter), ticket.cancel()));
  }

  #granted(waiter: Waiter, granted: Lease): void {
    const lease = this.keepRenewed(granted, waiter);
    // With no room here, the store has lost the lease of a holder, or has it back a moment before this queue does.
    if (!waiter.settled && fitsBeside(waiter.mode, this.holders)) this.grant(waiter, { lease });
    else void lease.release().then(() => this.#askAgain(waiter));
    this.advance();
  }

  #askAgain(waiter: Waiter): void {
    if (this.#answers?.delete(waiter)) this.advance();
  }

  #answered(waiter: Waiter, answer: Answer): void {
    if (waiter.settled) return;
    this.#answers?.set(waiter, answer);
    if (!answer.reachable && waiter.request.mayBypassStore && !this.#isHeldUpHere(waiter)) {
      this.grant(waiter, { bypass: { cause: answer.cause } });
      return this.advance();
    }
    for (const overdue of [...(this.#overdue ?? [])].reverse()) {
      const why = this.#whyWaiting(overdue);
      if (why) this.refuse(overdue, why);
    }
  }

  /** Nothing while it may yet get in without waiting for anybody. */
  #whyWaiting(waiter: Waiter): 'held here' | Answer | undefined {
    if (this.#isHeldUpHere(waiter)) return 'held here';
    const answers = this.#answers;
    return answers?.get(answers.has(waiter) ? waiter : (this.waiters.first ?? waiter));
  }

  #isHeldUpHere({ mode, previous }: Waiter): boolean {
    let ahead = 0;
    for (let other = previous; other; other = other.previous, ahead += 1)
      if (other.mode.kind !== mode.kind) return true;
    return !fitsBeside(mode, this.holders, ahead);
  }
}
