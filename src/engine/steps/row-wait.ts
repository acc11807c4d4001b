import { DeadlockError } from '../../errors';
import { isSameDatabase } from '../../locks/guard';
import { Timer } from '../../support/clock';
import { ROW_CHECK_MS } from '../../support/limits';
import type { Call } from '../call';
import type { Gate } from '../gate';
import { interrupt } from '../transaction/interrupt';
import type { Transaction } from '../transaction/transaction';

/** A statement that is merely slow is asked about this much less often than it is looked at. */
const CHECKS_TO_ASK_AGAIN = 4;

/** Ends a child's wait for a row that another transaction of its own chain has locked. The server sees no cycle in that. */
export class RowWaitWatch {
  #deadlock: DeadlockError | undefined;
  #timer: Timer | undefined;
  #waiter: Transaction | undefined;
  #turn: number | undefined;
  #stuckSince = 0;

  private constructor(
    private readonly call: Call,
    private readonly child: Transaction,
  ) {
    this.#checkIn(ROW_CHECK_MS);
  }

  static start(call: Call, child: Transaction): RowWaitWatch | undefined {
    return call.caller && ancestorsOf(call, child).length > 0 ? new RowWaitWatch(call, child) : undefined;
  }

  /** Set once it has ended a wait. A COMMIT that it has cancelled fails with an error that does not say why. */
  get deadlock(): DeadlockError | undefined {
    return this.#deadlock;
  }

  stop(): void {
    this.#timer = void this.#timer?.clear();
  }

  get #stuck(): boolean {
    const mutex = this.#waiter?.session.mutex;
    return this.#timer !== undefined && mutex?.locked === true && mutex.turn === this.#turn;
  }

  #checkIn(ms: number): void {
    this.#timer = new Timer(ms, () => void this.#check(), false);
  }

  async #check(): Promise<void> {
    const { call, child } = this;
    const waiter = this.#waiter;
    if (!waiter || !this.#stuck) {
      this.#waiter = this.#findWaiter();
      this.#turn = this.#waiter?.session.mutex.turn;
      this.#stuckSince = performance.now();
      return this.#checkIn(ROW_CHECK_MS);
    }
    if (performance.now() - this.#stuckSince < call.selfWaitMs) return this.#checkIn(ROW_CHECK_MS);
    const holders = waiter === child ? ancestorsOf(call, child) : [child];
    const answers = await Promise.all(holders.map((holder) => this.#isBlockedBy(waiter, holder)));
    if (answers.includes(true) && this.#stuck) this.#giveUp();
    else if (this.#timer) this.#checkIn(ROW_CHECK_MS * CHECKS_TO_ASK_AGAIN);
  }

  /** The child's code may also send a statement through a caller's manager or `tx`. */
  #findWaiter(): Transaction | undefined {
    const { call, child } = this;
    if (child.session.mutex.locked) return child;
    return ancestorsOf(call, child).find(({ link }) => (link as Gate).sender?.findCall((each) => each === call));
  }

  /** A holder that still sends statements is not waiting for the other. */
  async #isBlockedBy(waiter: Transaction, holder: Transaction): Promise<boolean | undefined> {
    const { session, control, connection, touched, state } = holder;
    const { call } = this;
    if (!touched || state !== 'open' || session.idleMs < call.selfWaitMs) return false;
    const now = performance.now();
    const maxAgeMs = now - Math.min(call.startedAt, waiter.startedAt);
    const ask = async (from?: 'outside'): Promise<boolean | undefined> =>
      control.blocks?.(waiter.control, now - this.#stuckSince, maxAgeMs, from);
    if (connection.streaming) return ask('outside').catch(() => false);
    return !session.mutex.locked && session.mutex.run(() => session.send(ask)).catch(() => false);
  }

  #giveUp(): void {
    const { call, child } = this;
    const what = call.plan.origin === 'statement' ? 'A statement outside its open transaction' : call.plan.method;
    const cause =
      this.#waiter === child
        ? "for a row or a table that its caller's transaction has locked, and was rolled back. That lock lasts until the caller ends"
        : "in its caller's transaction for a row or a table that its own has locked, and was rolled back";
    const message =
      `${what} has waited ${call.selfWaitMs} ms ${cause}. Do this work in the same transaction, with propagation ` +
      "'REQUIRED' or 'NESTED', or after it, in afterCommit().";
    this.#deadlock = new DeadlockError(message, { key: child.grants.firstKey });
    if (child.state === 'committing') void interrupt(child.connection);
    else child.abort(this.#deadlock);
  }
}

function ancestorsOf({ caller }: Call, child: Transaction): Transaction[] {
  const open = new Set(caller?.transactions().map(({ transaction }) => transaction));
  return [...open].filter(({ database }) => isSameDatabase(database, child.database));
}
