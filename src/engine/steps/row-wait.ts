import { DeadlockError } from '../../errors';
import { Timer } from '../../support/clock';
import { ROW_CHECK_MS, ROW_RECHECK_MS } from '../../support/limits';
import type { Call } from '../call';
import type { Gate } from '../gate';
import { isBlockedBy, JOIN_OR_DEFER, possibleBlockers } from '../transaction/blockers';
import type { Transaction } from '../transaction/transaction';

/** Ends a child's wait for a row that another transaction of its own chain has locked. */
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
    return call.caller && possibleBlockers(call.caller, child.database).length > 0
      ? new RowWaitWatch(call, child)
      : undefined;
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
    const holders = waiter === child ? possibleBlockers(call.caller, child.database) : [child];
    const begunAt = Math.min(call.startedAt, waiter.startedAt);
    const stuck = { control: waiter.control, since: this.#stuckSince, begunAt };
    if ((await isBlockedBy(holders, stuck, call.selfWaitMs)) && this.#stuck) this.#giveUp();
    else if (this.#timer) this.#checkIn(ROW_RECHECK_MS);
  }

  /** The child's code may also send a statement through a caller's manager or `tx`. */
  #findWaiter(): Transaction | undefined {
    const { call, child } = this;
    if (child.session.mutex.locked) return child;
    return possibleBlockers(call.caller, child.database).find(({ link }) =>
      (link as Gate).sender?.findCall((each) => each === call),
    );
  }

  #giveUp(): void {
    const { call, child } = this;
    const what = call.plan.origin === 'statement' ? 'A statement outside its open transaction' : call.plan.method;
    const cause =
      this.#waiter === child
        ? "for a row or a table that its caller's transaction has locked, and was rolled back. That lock lasts until the caller ends"
        : "in its caller's transaction for a row or a table that its own has locked, and was rolled back";
    const message = `${what} has waited ${call.selfWaitMs} ms ${cause}. ${JOIN_OR_DEFER}`;
    this.#deadlock = new DeadlockError(message, { key: child.grants.firstKey });
    if (child.state === 'open' || child.state === 'failed') return child.abort(this.#deadlock);
    // Its COMMIT waits, or a statement that its ROLLBACK has to follow.
    void child.session.interrupt();
  }
}
