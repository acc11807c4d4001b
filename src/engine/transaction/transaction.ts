import type { Completion, Connection, Moment, TransactionLink } from '../../contracts/connection';
import type { TransactionControl } from '../../contracts/control';
import type { Database } from '../../contracts/database';
import type { LockLostError } from '../../errors';
import type { Grant } from '../../locks/grant';
import { SHARED } from '../../locks/mode';
import { assert, transition } from '../../support/assert';
import { RESTORE_MS } from '../../support/limits';
import type { Wait } from '../../support/promises';
import { Signal } from '../../support/signal';
import { connectionLost, notRestored } from './losses';
import type { Session, SessionUser } from './session';
import type { TransactionGrants } from './transaction-grants';

/** `failed`: it takes no more statements, and the library has not yet begun to roll it back. */
type State = 'open' | 'failed' | 'committing' | Completion;
const NEXT: Record<State, State[]> = {
  open: ['committing', 'failed'],
  committing: ['committed', 'unknown', 'failed'],
  failed: ['rolled-back'],
  committed: [],
  'rolled-back': [],
  unknown: [],
};

/** What made it fail. */
type EndedBy = 'method' | 'server' | 'connection' | 'abort';

/** Proof of a COMMIT, for when its answer is lost. */
export interface Receipt {
  /** How long the server lets the transaction stay silent after `write`. */
  readonly leaseMs: number;
  /** How long `find` tries. */
  readonly limitMs: number;
  /** Straight before COMMIT, with the mutex. */
  write(): Promise<void>;
  /** Whether the transaction was stored, which can then no longer change. Nothing if the database cannot be asked. */
  find(): Promise<boolean | undefined>;
}

/** The state of one database transaction. */
export class Transaction implements SessionUser {
  readonly startedAt = performance.now();
  readonly connection: Connection;
  readonly control: TransactionControl;
  /** Raised with the cause as soon as it can no longer commit. */
  readonly failed = new Signal();
  /** Raised when its method must be given up on: a grant is lost, or the time is up. */
  readonly aborted = new Signal();
  #state: State = 'open';
  #endedBy: EndedBy = 'method';
  #link: TransactionLink | undefined;
  #touchedAt = Infinity;
  #askedForGuard = false;
  #provesNothing = false;
  #statementError: unknown;
  #connectionLoss: LockLostError | undefined;
  #deadline = Infinity;
  #foreignGrants: Set<Grant> | undefined;
  #receipt: Receipt | undefined;

  constructor(
    readonly database: Database,
    readonly session: Session,
    readonly grants: TransactionGrants,
    /** Where the errors of the ORM's listeners go. */
    readonly report: (error: unknown) => void,
    /** Whether the ORM's listeners hear of it. */
    private readonly announced = true,
    readonly readOnly = false,
  ) {
    this.connection = session.connection;
    this.control = session.control;
    session.use(this);
  }

  get state(): State {
    return this.#state;
  }

  get endedBy(): EndedBy | 'unknown' {
    return this.#state === 'unknown' ? 'unknown' : this.#endedBy;
  }

  get cutShort(): boolean {
    return this.#endedBy !== 'method';
  }

  /** Until the answer to COMMIT. */
  get open(): boolean {
    return this.#state === 'open' || this.#state === 'committing';
  }

  get link(): TransactionLink {
    assert(this.#link, 'a transaction is bound before its first use');
    return this.#link;
  }

  /** Whether it has run a statement or set a savepoint. */
  get touched(): boolean {
    return this.#touchedAt < Infinity;
  }

  get touchedAt(): number {
    return this.#touchedAt;
  }

  /** Also in vain. Its session may have other guards, which it kept from an earlier transaction. */
  get askedForGuards(): boolean {
    return this.#askedForGuard || this.grants.owned.some(({ guard }) => guard === this.session);
  }

  /** The earliest that it can have taken its snapshot. Asking for a guard may do that too. */
  get snapshotAt(): number {
    return this.askedForGuards ? Math.min(this.startedAt, this.#touchedAt) : this.#touchedAt;
  }

  /** Whether it is one read, or one write under no guard. A lock around it that is lost later still fails its call. */
  get provesNothing(): boolean {
    return this.#provesNothing;
  }

  /** The last error of a statement, which the method may have swallowed. */
  get statementError(): unknown {
    return this.#statementError;
  }

  get connectionLoss(): LockLostError | undefined {
    return this.#connectionLoss;
  }

  /** The `performance.now()` at which its time is up. */
  get deadline(): number {
    return this.#deadline;
  }

  /** Every grant that must stand when it commits. */
  get relied(): readonly Grant[] {
    return this.#foreignGrants ? [...this.grants.relied, ...this.#foreignGrants] : this.grants.relied;
  }

  get receipt(): Receipt | undefined {
    return this.#receipt;
  }

  confirmWith(receipt: Receipt): void {
    this.#receipt = receipt;
  }

  bind(link: TransactionLink): void {
    this.#link = link;
    this.connection.bind(link);
  }

  limitTo(deadline: number): void {
    this.#deadline = deadline;
  }

  touch(at?: number): void {
    if (!this.touched) this.#touchedAt = at ?? performance.now();
  }

  forgetStatementsBeforeBegin(): void {
    this.#touchedAt = Infinity;
  }

  noteProvesNothing(): void {
    this.#provesNothing = true;
  }

  noteGuardRequest(): void {
    this.#askedForGuard = true;
  }

  noteStatementError(error: unknown): void {
    this.#statementError = error;
  }

  /** For a grant that it did not start with, as when code from outside writes in it. */
  relyOn(grant: Grant): void {
    if (this.#foreignGrants?.has(grant)) return;
    (this.#foreignGrants ??= new Set()).add(grant);
    this.abortOnLoss([grant]);
  }

  /** Aborts as soon as one of the grants is lost. The guards that it has taken itself go only together with it. */
  abortOnLoss(grants: readonly Grant[]): void {
    for (const grant of grants) {
      if (grant.guard === this.session && !grant.parent && !this.session.kept.includes(grant)) continue;
      this.grants.onClosed(grant.lost.listen((error) => this.abort(error)));
    }
  }

  announce(moment: Moment, savepoint = false, handedOn = false): Wait {
    return this.announced ? this.connection.announce?.(moment, savepoint, handedOn) : undefined;
  }

  /** For the moments at which a listener's error can change nothing. */
  announceSafely(moment: Moment, savepoint = false): Wait {
    return this.announce(moment, savepoint)?.catch(this.report);
  }

  /** Call it with the mutex, straight after a rollback to a savepoint, so that no statement runs unguarded. */
  async restoreGuards(): Promise<void> {
    const keys = this.grants.late.filter(({ guard }) => guard === this.session).map(({ guardKey }) => guardKey);
    if (keys[0] === undefined || !this.control.restore) return;
    const shared = this.grants.late.filter(({ root }) => root.mode === SHARED).map(({ key }) => key);
    const request = { keys: keys.toSorted(), shared, waitMs: RESTORE_MS, leaseMs: this.session.heartbeat.leaseMs };
    if ((await this.control.restore(request)) !== 'held') this.abort(notRestored(keys[0]));
  }

  connectionBroke(cause: unknown): void {
    if (this.#state !== 'open' && this.#state !== 'failed') return;
    const key = this.grants.firstKey ?? this.session.guarded[0]?.key;
    if (key === undefined) this.fail(cause, 'connection');
    else this.abort((this.#connectionLoss ??= connectionLost(key, cause)), 'connection');
  }

  /** Once COMMIT is sent, only its answer can say how the transaction ended. */
  abort(reason: unknown, endedBy: EndedBy = 'abort'): void {
    if (this.#state !== 'open' && this.#state !== 'failed') return;
    this.fail(reason, endedBy);
    this.aborted.raise(reason);
    this.grants.loseAll(reason);
  }

  /** Refuses further statements. */
  fail(cause: unknown, endedBy: EndedBy = 'method'): void {
    if (!this.open) return;
    this.#endedBy = endedBy;
    this.moveTo('failed');
    this.failed.raise(cause);
  }

  moveTo(state: State): void {
    this.#state = transition(NEXT, this.#state, state);
  }

  /** After COMMIT or ROLLBACK has returned. Never fails. */
  release(): Promise<void> {
    return this.session.release(() => this.grants.close());
  }
}
