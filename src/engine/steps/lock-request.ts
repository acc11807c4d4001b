import type { Database } from '../../contracts/database';
import type { Budget } from '../../locks/budget';
import type { Grant } from '../../locks/grant';
import type { LockRequest } from '../../locks/lock-request';
import { SHARED, type LockMode } from '../../locks/mode';
import { GUARD_SLICE_MS } from '../../support/limits';
import type { Call } from '../call';
import type { HeadStart } from './head-start';
import { modeIn } from '../plan';

export interface RequestOptions {
  /** Whether the keys will get guards. */
  readonly guarded: boolean;
  /** Whether the transaction is begun only to take them, for a method that runs outside any. */
  readonly guardsOnly?: boolean;
  readonly gaveWay?: boolean;
  readonly tag?: string | undefined;
}

/** A call, as the queues see it. */
export class CallRequest implements LockRequest {
  readonly method: string;
  readonly leaseMs: number;
  readonly fair: boolean;
  readonly maxWaiters: number;
  readonly budget: Budget;
  readonly database: Database;
  readonly guarded: boolean;
  readonly guardsOnly: boolean;
  readonly mayBypassStore: boolean;
  readonly gaveWay: boolean;
  readonly guardedIn: object | undefined;
  readonly tag: string | undefined;
  headStart: HeadStart | undefined;

  constructor(
    readonly call: Call,
    { guarded, guardsOnly = false, gaveWay = false, tag }: RequestOptions,
  ) {
    const { method, settings, configuration, keys } = call.plan;
    const database = (this.database = call.joins?.transaction.database ?? configuration.database);
    this.method = method;
    this.leaseMs = settings.leaseMs;
    this.fair = settings.fair ?? false;
    this.maxWaiters = settings.maxWaiters;
    this.budget = call.budget;
    this.guarded = guarded;
    this.guardsOnly = guardsOnly;
    this.mayBypassStore = guarded && (settings.guardFallback ?? false);
    this.gaveWay = gaveWay;
    this.tag = tag;
    const alone = keys.length === 1 && call.reliance.grants.length === 0 && !this.keepsConnection;
    this.guardedIn = guarded && alone && !database.singleConnection ? database.resource : undefined;
  }

  get keepsConnection(): boolean {
    const { joins, caller, reliance } = this.call;
    if (this.gaveWay || joins) return true;
    return caller !== undefined && (caller.transactions().length > 0 || reliance.grants.some((g) => g.findGuard()));
  }

  get databaseIsSilent(): boolean {
    return this.guarded && this.call.plan.configuration.pool.silent;
  }

  get releaseFailed(): (error: unknown) => void {
    return this.call.reporter.releaseFailed;
  }

  modeOf(key: string): LockMode | undefined {
    return modeIn(this.call.plan, key);
  }

  noteHeldUp(): void {
    this.call.takePermit()?.release();
    this.headStart?.heldUp();
  }

  blockedGrants(): readonly Grant[] {
    const { caller, joins, grants, reliance } = this.call;
    if (!caller && !joins) return grants;
    const scopes = [...(caller?.transactions() ?? []), ...(joins ? [joins] : [])];
    const above = caller?.runningCalls().flatMap((call) => call.grants) ?? [];
    // Stray work that queues for a key does not keep the caller that has it from ending.
    const savepoints = above.filter(({ space }) => space === undefined);
    const all = [...reliance.grants, ...savepoints, ...scopes.flatMap((scope) => scope.grants.owned), ...grants];
    return all.filter(({ ended }) => !ended.raised);
  }

  onCancel(listener: (reason: unknown) => void): () => void {
    return this.call.onCancel(listener);
  }

  async probeGuard(key: string): Promise<boolean> {
    const scope = this.call.joins;
    const control = scope?.transaction.control;
    if (!scope || !control?.probe || !this.guarded) return false;
    const waitMs = Math.min(this.budget.remainingMs, GUARD_SLICE_MS);
    const request = { keys: [key], shared: this.modeOf(key) === SHARED ? [key] : [], waitMs, leaseMs: this.leaseMs };
    scope.transaction.noteGuardRequest();
    return (await scope.exclusive(async () => control.probe?.(request))) === 'deadlock';
  }
}
