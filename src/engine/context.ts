import type { Database } from '../contracts/database';
import type { Grant } from '../locks/grant';
import { isSameDatabase } from '../locks/guard';
import { NO_GRANTS } from '../locks/reliance';
import { Signal } from '../support/signal';
import type { ForeignWork } from './foreign-work';
import type { Inheritance } from './inheritance';
import { selfWaitMs, type CallPlan } from './plan';
import type { Reporter } from './reporter';
import { runWithValue, storedValue } from './storage';
import type { Scope } from './transaction/scope';
import type { Transaction } from './transaction/transaction';

/** A call whose method is running, as the code inside it sees it. */
export interface RunningCall {
  readonly plan: CallPlan;
  readonly reporter: Reporter;
  readonly startedAt: number;
  /** Its own grants, and its place in a queue of savepoints. */
  readonly grants: readonly Grant[];
  /** Those of the calls above it, and last its own. None if it relies on no caller's grant. */
  readonly inheritances: readonly Inheritance[];
  /** The scope that it has joined, if it has. */
  readonly joins: Scope | undefined;
  /** The scope that its method runs in, if there is one. */
  readonly scope: Scope | undefined;
  /** See `Context.hidden`. */
  hidden(): Scope[];
  /** See `Context.reliedWithin`. */
  relied(within?: Transaction): readonly Grant[];
  foreignWork(): ForeignWork;
  /** It does not end before this work, which never rejects. */
  waitFor(work: PromiseLike<unknown>): void;
}

/** Code that a transaction runs and waits for outside any call, such as the ORM's subscribers. */
export interface AwaitedCode {
  readonly running: boolean;
  /** If the library has charge of it. */
  readonly transaction: Transaction | undefined;
  /** Stands for the transaction, if the ORM began it. */
  readonly foreign: { readonly resource: object } | undefined;
}

export const NO_SCOPES: readonly Scope[] = Object.freeze([]);

/**
 * What running code inherits through the async context. It points only at callers that are still running, so a job
 * that reschedules itself for ever does not build a chain.
 */
export class Context {
  readonly reporter: Reporter | undefined;
  /** Raised when the method has ended. Timers and stray promises still see the context. */
  readonly ended = new Signal();
  readonly #scopes: readonly Scope[];
  /** The open transactions that the chain has left. */
  readonly #suspended: readonly Scope[];
  /** Where the chain was when it left each of them, even if that scope has been undone since. */
  readonly #left: readonly Scope[];
  /** Dropped at the end, so that a timer which outlives the method does not keep its arguments. */
  #call: RunningCall | undefined;
  #outer: Context | undefined;
  #undone: Scope | undefined;
  #refuse: (() => Error | undefined) | undefined;
  #partOf: readonly AwaitedCode[] | undefined;

  constructor(
    caller: Context | undefined,
    call: RunningCall | undefined,
    /** The resource whose transaction this context replaces, with `scope` or with none. */
    private readonly resource?: object,
    scope?: Scope,
  ) {
    this.#call = call;
    this.#outer = caller?.running;
    this.reporter = call?.reporter;
    this.#partOf = caller && caller.#partOf?.filter(({ running }) => running);
    const kept = caller?.scopes.filter((each) => !each.committed && each.transaction.database.resource !== resource);
    const scopes = (this.#scopes = scope ? [...(kept ?? NO_SCOPES), scope] : (kept ?? NO_SCOPES));
    const isLeft = ({ transaction }: Scope): boolean => !scopes.some((each) => each.transaction === transaction);
    this.#left = caller
      ? [...caller.scopes, ...caller.#left].filter((each) => each.transaction.open && isLeft(each))
      : NO_SCOPES;
    this.#suspended = caller ? [...caller.transactions(), ...(call ?? caller).hidden()].filter(isLeft) : NO_SCOPES;
  }

  static current(): Context | undefined {
    return (storedValue() || undefined) as Context | undefined;
  }

  /** One for each ORM resource, innermost last. */
  get scopes(): readonly Scope[] {
    return this.ended.raised ? this.#scopes.map((scope) => this.#undoneIn(scope.transaction) ?? scope) : this.#scopes;
  }

  /** This context or the nearest around it that has not ended. */
  get running(): Context | undefined {
    return this.ended.raised ? this.#outer?.running : this;
  }

  /** The grants that code running here relies on. The innermost running call has those of all the calls above it. */
  get relied(): readonly Grant[] {
    return this.reliedWithin(undefined);
  }

  /**
   * The same for work that stays in the transaction, without the keys that earlier calls have brought into it. There
   * may be thousands, and the transaction fails as soon as one is lost.
   */
  reliedWithin(transaction: Transaction | undefined): readonly Grant[] {
    return this.findCall()?.relied(transaction) ?? NO_GRANTS;
  }

  /** Calls the listener with each grant that code running here finds lost. Returns the function that stops listening. */
  onLoss(listener: (lost: Grant) => void): () => void {
    const { relied } = this;
    const stops = [
      ...relied.map((grant) => grant.lost.listen(() => listener(grant))),
      ...(this.findCall()?.inheritances ?? []).map((each) => each.onRevoked(() => relied, listener)),
    ];
    return () => stops.forEach((stop) => stop());
  }

  /** Why code that runs here, after the method's end, may make no statement and no call; if it may not. */
  refusal(): Error | undefined {
    return this.#refuse && this.ended.raised ? this.#refuse() : undefined;
  }

  refuseWith(refuse: () => Error | undefined): void {
    this.#refuse = refuse;
  }

  /** Its late work, and that of the calls that it has made, belongs to this scope. */
  leaveLateWorkTo(undone: Scope | undefined): void {
    this.#undone = undone;
  }

  markAs(code: AwaitedCode): void {
    this.#partOf = [...(this.#partOf ?? []), code];
  }

  /** The transactions that cannot go on until a subscriber or callback around this code returns. */
  awaitedBy(): Transaction[] {
    return this.#partOf?.flatMap((code) => (code.running && code.transaction) || []) ?? [];
  }

  /** The same for those of the resource that the library has no charge of. Each keeps a connection. */
  awaitedByForeign(resource: object): object[] {
    const waiting = this.#partOf?.filter(({ running, transaction }) => running && !transaction) ?? [];
    return waiting.flatMap(({ foreign }) => (foreign?.resource === resource ? foreign : []));
  }

  /** Whether this code is part of a method or a hook of the resource that is still running. */
  runsIn(resource: object): boolean {
    const own = this.#call?.plan.configuration.database.resource ?? this.resource;
    return (!this.ended.raised && own === resource) || (this.#outer?.runsIn(resource) ?? false);
  }

  run<Result>(work: () => Result): Result {
    return runWithValue(this, work);
  }

  end(): void {
    this.#call = undefined;
    this.#outer = this.#outer?.running;
    this.ended.raise();
  }

  /** The context of the innermost running call that passes the test. */
  findContext(test?: (call: RunningCall) => boolean): Context | undefined {
    return this.#call && (test?.(this.#call) ?? true) ? this : this.#outer?.findContext(test);
  }

  /** The nearest context around this one that is not in the transaction. */
  callerOf(transaction: Transaction): Context | undefined {
    return this.scopeIn(transaction) ? this.#outer?.callerOf(transaction) : this;
  }

  findCall(test?: (call: RunningCall) => boolean): RunningCall | undefined {
    const context = this.findContext(test);
    return context && context.#call;
  }

  /** That of the innermost decorator or function, which the ORM's calls and statements follow. */
  selfWaitMs(): number | undefined {
    const call = this.findCall(({ plan }) => plan.origin === 'library');
    return call && selfWaitMs(call.plan);
  }

  /** Innermost first. */
  runningCalls(): RunningCall[] {
    const outer = this.#outer?.runningCalls() ?? [];
    return this.#call ? [this.#call, ...outer] : outer;
  }

  /** Where statements go. A scope that has rolled back is still returned, so that it can refuse them. */
  scopeOf(resource: object): Scope | undefined {
    for (const scope of this.scopes) {
      if (scope.transaction.database.resource === resource) return scope.committed ? undefined : scope.effective;
    }
    return undefined;
  }

  scopeIn(transaction: Transaction): Scope | undefined {
    for (const scope of this.scopes) if (scope.transaction === transaction) return scope;
    return undefined;
  }

  /** For code that uses the manager of a transaction which it has left. */
  scopeLeftIn(transaction: Transaction): Scope | undefined {
    return this.#left.find((scope) => scope.transaction === transaction);
  }

  /** The open transactions that the chain has left, and that may be waiting for it. */
  suspended(): Scope[] {
    const { running } = this;
    return running ? running.#suspended.filter(({ underWay }) => underWay) : [];
  }

  /** A scope of every open transaction of the chain, suspended or not. */
  transactions(): Scope[] {
    return [...this.suspended(), ...this.scopes.filter(({ underWay }) => underWay)];
  }

  /** The chain's transactions on the resource that keep a connection until their code ends, even after a failure. */
  keepers(resource: object): Transaction[] {
    const scopes = [...this.transactions(), ...this.runningCalls().flatMap(({ scope }) => scope ?? [])];
    const unended = scopes
      .map(({ transaction }) => transaction)
      .filter(({ open, state }) => open || state === 'failed');
    return [...new Set([...unended, ...this.awaitedBy()])].filter(({ database }) => database.resource === resource);
  }

  /** Whether an open transaction of the chain may have locked rows of the database, through whatever resource. */
  locksRowsIn(database: Database): boolean {
    // Some tell who they are only in their first transaction.
    const mayBeSame = (other: Database): boolean =>
      isSameDatabase(other, database) || (database.identity === null && Boolean(other.identity));
    return !database.singleConnection && this.transactions().some(({ transaction }) => mayBeSame(transaction.database));
  }

  /** For stray work: the open transactions that its call had left before it ended. They do not wait for this work. */
  hidden(): Scope[] {
    const scopes = this.ended.raised ? (this.running?.scopes ?? NO_SCOPES) : NO_SCOPES;
    return scopes.filter((scope) => scope.underWay && !this.scopeIn(scope.transaction));
  }

  #undoneIn(transaction: Transaction): Scope | undefined {
    if (!this.ended.raised) return undefined;
    return this.#undone?.transaction === transaction ? this.#undone : this.#outer && this.#outer.#undoneIn(transaction);
  }
}
