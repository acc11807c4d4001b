import { Budget } from '../locks/budget';
import type { Grant } from '../locks/grant';
import { closeAll } from '../locks/grants';
import type { MinimumHold } from '../locks/minimum-hold';
import { NO_GRANTS, type Reliance } from '../locks/reliance';
import { assert } from '../support/assert';
import type { Outcome, Wait } from '../support/promises';
import type { Semaphore } from '../support/semaphore';
import { onCancel } from './cancellation';
import { Context, type RunningCall } from './context';
import { ForeignWork } from './foreign-work';
import { startMinimumHolds } from './holds';
import { Inheritance, NO_INHERITANCES, withRevoked } from './inheritance';
import { refuseLaterWork } from './lazy/returned-values';
import { selfWaitMs, type CallPlan } from './plan';
import { Reporter } from './reporter';
import { outlastingWrite } from './statement-rules';
import type { Scope } from './transaction/scope';
import type { Transaction } from './transaction/transaction';

/** One attempt at running a plan. */
export class Call implements RunningCall {
  readonly budget: Budget;
  readonly reporter: Reporter;
  readonly inheritances: readonly Inheritance[];
  readonly #stopWatching: (() => void)[] | undefined;
  #grants: readonly Grant[] = NO_GRANTS;
  #reliedAtStart: readonly Grant[] | undefined;
  #joins: Scope | undefined;
  #scope: Scope | undefined;
  #context: Context | undefined;
  #started = false;
  #replayed = false;
  #restsOnClaim = false;
  #permit: Semaphore | undefined;
  #minimumHolds: readonly MinimumHold[] | undefined;
  #foreignWork: ForeignWork | undefined;
  #waitsFor: PromiseLike<unknown>[] | undefined;

  constructor(
    readonly plan: CallPlan,
    readonly caller: Context | undefined,
    readonly reliance: Reliance,
    /** The transactions of its chain, from the same moment as its reliance. */
    private readonly chain: readonly Scope[],
  ) {
    this.budget = new Budget(plan.settings.waitMs);
    this.reporter = new Reporter(plan);
    const above = reliance.grants.length > 0 ? caller?.findCall()?.inheritances : undefined;
    this.inheritances = above ? Inheritance.extend(above) : NO_INHERITANCES;
    this.#stopWatching = above && this.inheritances.slice(0, -1).map((each) => each.releaseOnRevocation(reliance));
  }

  get startedAt(): number {
    return this.budget.startedAt;
  }

  /** Whether the method has been entered. */
  get started(): boolean {
    return this.#started;
  }

  /** Whether a stored result has taken the method's place. */
  get replayed(): boolean {
    return this.#replayed;
  }

  /** Whether its idempotency key was claimed in its own transaction, by this call or an earlier one. */
  get restsOnClaim(): boolean {
    return this.#restsOnClaim;
  }

  get grants(): readonly Grant[] {
    return this.#grants;
  }

  /** The scope that it joins, if it does. */
  get joins(): Scope | undefined {
    return this.#joins;
  }

  get scope(): Scope | undefined {
    return this.#scope;
  }

  /** The outermost scope that it began, if it has. */
  get ownScope(): Scope | undefined {
    return this.#joins ? undefined : this.#scope;
  }

  /** Its own grants and its callers'. A nested grant takes the place of the one around it. */
  get reliedAtStart(): readonly Grant[] {
    if (this.#reliedAtStart) return this.#reliedAtStart;
    const inherited = this.reliance.grants;
    if (inherited.length === 0 && !this.#joins) return (this.#reliedAtStart = this.#grants);
    if (this.#grants.length === 0) return (this.#reliedAtStart = inherited);
    const own = this.#grants.filter(({ space }) => space !== undefined);
    const kept = inherited.filter((grant) => !own.some((nested) => nested.isWithin(grant)));
    return (this.#reliedAtStart = [...kept, ...own]);
  }

  relied(within?: Transaction): readonly Grant[] {
    return withRevoked(this.#reliedInScope(within), this.inheritances);
  }

  /** Before its caller hears the outcome. */
  endInheritance(outcome: Outcome<unknown>): void {
    this.#stopWatching?.forEach((stop) => stop());
    const own = this.inheritances.at(-1);
    if (own && outcome.failed && this.#wasGivenUp()) own.revoke(this.reliedAtStart, this.plan.method, outcome.error);
    else own?.end();
  }

  /** Its method may have ended since, and left children behind that it was awaiting. */
  #wasGivenUp(): boolean {
    if (!this.#context) return false;
    const own = this.ownScope?.transaction;
    const wasCut = own !== undefined && (own.aborted.raised || own.endedBy === 'connection');
    return !this.#context.ended.raised || wasCut || this.reliedAtStart.some(({ lost }) => lost.raised);
  }

  #reliedInScope(within: Transaction | undefined): readonly Grant[] {
    const { reliedAtStart } = this;
    const scope = this.#scope;
    if (!scope) return reliedAtStart;
    const { grants } = scope;
    const settled = grants.settled(scope.transaction === within ? 'nested' : 'all');
    if (grants.reliedAtStart === reliedAtStart && settled.length === 0) return reliedAtStart;
    return [...new Set([...grants.reliedAtStart, ...settled, ...reliedAtStart])];
  }

  /** Once its callers have ended, their contexts no longer show their transactions, which may still have the keys. */
  hidden(): Scope[] {
    const { caller, chain } = this;
    const shown = caller?.transactions().map(({ transaction }) => transaction);
    const forgotten = chain.filter(({ underWay, transaction }) => underWay && !shown?.includes(transaction));
    return [...new Set([...forgotten, ...(caller?.hidden() ?? [])])];
  }

  /** How long its own callers may block it. */
  get selfWaitMs(): number {
    return (this.plan.origin === 'library' ? undefined : this.caller?.selfWaitMs()) ?? selfWaitMs(this.plan);
  }

  keepPermit(from: Semaphore): void {
    this.#permit = from;
  }

  /** Parts with its permit, if it has one, and returns where that came from. */
  takePermit(): Semaphore | undefined {
    const from = this.#permit;
    this.#permit = undefined;
    return from;
  }

  join(scope: Scope): void {
    this.#joins = scope;
  }

  addGrant(grant: Grant): Grant {
    assert(!this.#started, 'a call has all its grants before its method starts');
    this.#grants = this.#grants.length === 0 ? [grant] : [...this.#grants, grant];
    return grant;
  }

  /** Parts with all its grants, or those that pass the test, and returns them. */
  removeGrants(test?: (grant: Grant) => boolean): readonly Grant[] {
    if (!this.#started) this.#reliedAtStart = undefined;
    const removed = test ? this.#grants.filter(test) : this.#grants;
    this.#grants = test ? this.#grants.filter((grant) => !removed.includes(grant)) : NO_GRANTS;
    return removed;
  }

  closeGrants(test?: (grant: Grant) => boolean): Wait {
    return closeAll(this.removeGrants(test));
  }

  /** For another attempt, which would otherwise find its own key taken. */
  cancelMinimumHolds(): Wait {
    return this.#minimumHolds && Promise.all(this.#minimumHolds.map((hold) => hold.cancel()));
  }

  /** The context for its method: in the scope, or else outside any transaction of the resource. */
  enter(scope: Scope | undefined, resource = scope?.transaction.database.resource): Context {
    this.#scope = scope;
    return (this.#context = new Context(this.caller, this, resource, scope));
  }

  foreignWork(): ForeignWork {
    if (this.#foreignWork) return this.#foreignWork;
    const work = (this.#foreignWork = new ForeignWork(this.plan.method, this.plan.keys[0] ?? this.relied()[0]?.key));
    this.#context?.ended.listen(() => work.hasPendingWrite && work.forbidCommits());
    return work;
  }

  noteClaim(): void {
    this.#restsOnClaim = true;
  }

  noteReplayed(): void {
    this.#replayed = true;
    if (this.reporter.heard) this.reporter.emit({ type: 'replayed' });
  }

  waitFor(work: PromiseLike<unknown>): void {
    (this.#waitsFor ??= []).push(work);
  }

  /** Calls the listener if a wait should end early. Returns the function that stops listening. */
  onCancel(listener: (reason: unknown) => void): () => void {
    return onCancel(this, listener);
  }

  /**
   * Runs the method, and what that leaves to do in a scope of its own. An error that `noRollbackFor` names is returned,
   * and any other is thrown.
   */
  perform(scope?: Scope): Promise<Outcome<unknown>> {
    const {
      around,
      settings: { holdAtLeastMs },
    } = this.plan;
    if (holdAtLeastMs) this.#minimumHolds = startMinimumHolds(this.plan, this.#grants, holdAtLeastMs);
    this.#started = true;
    this.reliance.use();
    for (const grant of this.reliedAtStart) grant.start();
    return around ? around(() => this.#runMethod(scope)) : this.#runMethod(scope);
  }

  /** For when no more of its code will run. */
  refuseOutlastingWrites(): void {
    if (this.#foreignWork?.hasPendingWrite) throw outlastingWrite(this);
  }

  async #runMethod(scope: Scope | undefined): Promise<Outcome<unknown>> {
    let outcome: Outcome<unknown>;
    try {
      outcome = { failed: false, value: this.#refuseLaterWork(await this.plan.work()) };
    } catch (thrown) {
      const error = this.plan.configuration.database.unwrap?.(thrown) ?? thrown;
      this.#foreignWork?.forbidCommits(error);
      if (!this.plan.settings.noRollbackFor?.some((kind) => error instanceof kind)) throw error;
      outcome = { failed: true, error };
    } finally {
      if (this.#waitsFor) for (const work of this.#waitsFor) await work;
    }
    if (scope?.hasWorkLeft) await scope.finishWork();
    if (this.#foreignWork) await this.#foreignWork.awaitEndings();
    this.refuseOutlastingWrites();
    return outcome;
  }

  #refuseLaterWork(result: unknown): unknown {
    const { origin, keys } = this.plan;
    const promisesAnything = origin === 'library' && (keys.length > 0 || this.#scope !== undefined);
    return promisesAnything && this.#context ? refuseLaterWork(result, this, this.#context) : result;
  }
}
