import type { Lease, LeaseRequest, LeaseTicket, LockStore } from '../contracts/lock-store';
import { LockUnavailableError } from '../errors';
import type { Wait } from '../support/promises';
import { quote } from '../support/quote';
import type { Grant } from './grant';
import { LockQueue } from './lock-queue';
import type { LockRequest } from './lock-request';
import { EXCLUSIVE } from './mode';
import { RenewedLease } from './renewed-lease';
import { observerOf, type Answer } from './store-answers';
import type { Waiter } from './waiter';

/** A request to the store, and the waiter that its lease goes to. */
interface Asked {
  waiter: Waiter;
  ticket: LeaseTicket | undefined;
}

type Terms = Pick<LockRequest, 'leaseMs' | 'guarded'>;

/** Whether a lease that was asked for on the first terms can serve the second. An eviction trusts what it says. */
function fits(lease: Terms, wanted: Terms): boolean {
  return lease.leaseMs === wanted.leaseMs && (wanted.guarded || !lease.guarded);
}

/** A queue whose holders also need a lease from the store. It is passed from one exclusive holder to the next. */
export class LeasedQueue extends LockQueue {
  readonly #asked = new Map<Waiter, Asked>();
  /** Granted, and not yet with a holder. */
  #spare: RenewedLease | undefined;
  #answer: Answer | undefined;
  #releasing = false;
  /** Out of time, but still owed the store's first answer. */
  #overdue: Waiter[] | undefined;

  constructor(
    key: string,
    space: unknown,
    onIdle: (queue: LockQueue) => void,
    override readonly store: LockStore,
  ) {
    super(key, space, undefined, onIdle);
  }

  protected get hasSpare(): boolean {
    return this.#spare !== undefined;
  }

  /** Somebody has evicted the holder of the lease. One that has not started may go on if it gets its guard. */
  revoked(lease: RenewedLease): void {
    for (const grant of this.holders.filter(({ terms, used }) => used && terms.lease === lease)) grant.evict();
  }

  protected override vacated({ terms: { lease } }: Grant): Wait {
    if (!lease || this.holders.length > 0) return undefined;
    if (!this.mayPassOn(lease)) return this.waiters.first ? this.#releaseThenAsk(lease) : lease.release();
    this.#spare = lease;
    return undefined;
  }

  protected override expire(waiter: Waiter): void {
    if (this.holders.length > 0 || this.#answer) return this.#fail(waiter);
    (this.#overdue ??= []).push(waiter);
    waiter.after(waiter.request.budget.graceMs, () => this.#fail(waiter));
  }

  protected override arrived(waiter: Waiter): void {
    if (waiter.request.fair && waiter.request.budget.waitMs > 0) {
      // Those ahead ask too, so that the store's order is this queue's.
      let first = waiter;
      while (first.previous && !this.#asked.has(first.previous)) first = first.previous;
      for (let each: Waiter | undefined = first; each; each = each === waiter ? undefined : each.next) {
        this.ask(each, true);
      }
    }
    this.advance();
  }

  protected override advance(): void {
    // The waiter that it was granted for has left.
    if (this.#spare && this.waiters.first?.mode !== EXCLUSIVE) this.#spare = void this.#spare.release();
    if (this.holders.length === 0) this.#findHolder();
  }

  protected override mayPassOn(lease: RenewedLease | undefined): boolean {
    return !this.#spare && this.waiters.first?.mode === EXCLUSIVE && this.suitsNext(lease);
  }

  /** Whatever its mode. */
  protected suitsNext(lease: RenewedLease | undefined): boolean {
    const next = this.nextRequest;
    if (!lease || !next || next.fair || lease.leftMs > 0 || lease.lost.raised) return false;
    return fits(lease, next) && lease.hasSliceLeftFor(next.budget.startedAt);
  }

  #findHolder(): void {
    const { first } = this.waiters;
    const lease = this.#spare;
    this.#spare = undefined;
    if (lease && first && (first.request.guarded || !lease.guarded)) return this.grant(first, { lease });
    void lease?.release();
    if (!first) return super.advance();
    // One that has asked already would hear of an outage only at the next poll.
    if (this.#asked.has(first) && this.#bypassStore()) return;
    if (!this.#releasing) this.ask(first);
  }

  /** Asking again only after the reply leaves a gap for clients that poll. */
  async #releaseThenAsk(lease: RenewedLease): Promise<void> {
    this.#releasing = true;
    await lease.release();
    this.#releasing = false;
    if (this.waiters.first) this.advance();
  }

  protected ask(waiter: Waiter, fair = waiter.request.fair): void {
    const { budget } = waiter.request;
    if (this.holders.length === 0 && waiter === this.waiters.first) budget.enter('lease');
    if (this.#asked.has(waiter) || waiter.settled) return;
    const asked: Asked = { waiter, ticket: undefined };
    this.#asked.set(waiter, asked);
    waiter.onSettled(() => {
      this.#asked.get(waiter)?.ticket?.cancel();
      this.#asked.delete(waiter);
    });
    const granted = (lease: Lease): void => this.#granted(asked.waiter, lease);
    const observer = observerOf(asked, granted, (answer) => this.#answered(answer));
    asked.ticket = this.store.request(this.leaseRequest(waiter, fair), observer);
    if (asked.waiter.settled) asked.ticket.cancel();
  }

  protected leaseRequest({ request: { leaseMs, method, guarded, budget } }: Waiter, fair: boolean): LeaseRequest {
    return { key: this.key, leaseMs, fair, method, guarded, once: budget.waitMs === 0 };
  }

  protected keepRenewed(lease: Lease, { request }: Waiter): RenewedLease {
    return new RenewedLease(lease, request, this);
  }

  #granted(waiter: Waiter, lease: Lease): void {
    const renewed = this.keepRenewed(lease, waiter);
    if (waiter.settled) return void renewed.release();
    // With a holder still here, the store has lost its lease. The new one waits for it all the same.
    void this.#spare?.release();
    this.#spare = renewed;
    this.#asked.delete(waiter);
    this.#yieldToFirst(waiter);
    this.#answer = undefined;
    this.advance();
    this.#failOverdue();
  }

  /** The store may serve this process in another order than its calls came in. The first then hands its request on. */
  #yieldToFirst(granted: Waiter): void {
    const { first } = this.waiters;
    if (!first || first === granted) return;
    const asked = this.#asked.get(first);
    if (!asked || !fits(first.request, granted.request) || !fits(granted.request, first.request))
      return this.waiters.moveToFront(granted);
    asked.waiter = granted;
    this.#asked.set(granted, asked).delete(first);
  }

  #answered(answer: Answer): void {
    this.#answer = answer;
    this.#bypassStore();
    this.#failOverdue();
  }

  #bypassStore(): boolean {
    const answer = this.#answer;
    const next = this.waiters.first;
    if (!answer || answer.reachable || this.holders.length > 0 || !next?.request.mayBypassStore) return false;
    this.grant(next, { bypass: { cause: answer.cause } });
    return true;
  }

  #failOverdue(): void {
    if (this.#overdue) for (const waiter of this.#overdue.splice(0).reverse()) this.#fail(waiter);
  }

  #fail(waiter: Waiter): void {
    const answer = this.#answer;
    // The store's word may be of this process's own last lease.
    const behindOwn = this.starved && answer?.reachable && (answer.holder?.pid ?? process.pid) === process.pid;
    this.refuse(waiter, this.holders.length > 0 || behindOwn ? 'held here' : answer);
  }

  protected refuse(waiter: Waiter, why: 'held here' | Answer | undefined): void {
    if (waiter.settled) return;
    const { key } = this;
    const { budget } = waiter.request;
    if (why === 'held here') return super.expire(waiter);
    if (why?.reachable) {
      const sinceMs = Math.round(performance.now() - why.at);
      const holder = why.holder && { ...why.holder, heldMs: why.holder.heldMs + sinceMs };
      return this.dismiss(waiter, budget.busy(key, holder));
    }
    const message =
      `Could not lock ${quote(key)}: the lock store was not reached within ${budget.waitMs} ms. ` +
      'Check the store, or set guardFallback to go on with the database guard alone.';
    this.dismiss(waiter, new LockUnavailableError(message, { key, cause: why?.cause }));
  }
}
