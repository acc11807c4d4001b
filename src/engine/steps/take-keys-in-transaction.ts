import { keepsSnapshot, type GuardResult } from '../../contracts/control';
import { StaleSnapshotError } from '../../errors';
import type { Grant } from '../../locks/grant';
import { closeAll, isNested } from '../../locks/grants';
import { EXCLUSIVE } from '../../locks/mode';
import { isIdempotencyLock } from '../../support/idempotency-lock';
import { ignore } from '../../support/promises';
import { quote } from '../../support/quote';
import type { Call } from '../call';
import { checkOuterGrants } from '../invariant';
import { shareReadBarrier } from '../statement-rules';
import type { Scope } from '../transaction/scope';
import { admitToStore } from './admit';
import { noteIfBorrowed, refuseBesideLender } from './borrowed-keys';
import { GuardAttempts } from './guard-attempts';
import type { CallRequest } from './lock-request';
import { grantsInOtherStores, grantToReenter, refuseKeysOf, transactionsIn, unguardedOf } from './take-keys';
import { waitForGuards } from './wait-for-guards';

/** Takes the call's keys until the transaction ends: all of them, or none. The call itself gets nested grants. */
export async function takeKeysInTransaction(request: CallRequest, scope: Scope): Promise<void> {
  const { call } = request;
  const { transaction, grants } = scope;
  const { keys, configuration, settings } = call.plan;
  // A lock alone may have joined a transaction of another database than its own.
  const databases = [...new Set([transaction.database, configuration.database])];
  const suspended = databases
    .flatMap((each) => transactionsIn(call, each))
    .filter((each) => each.transaction !== transaction);
  refuseKeysOf(suspended, call);
  const lateKeys = keys.filter((key) => !grants.owns(key) && !sharedAllAlong(call, scope, key));
  const lateKey = lateKeys.find(protectsReads);
  if (lateKey !== undefined && transaction.touched) await scope.exclusive(() => refuseStale(call, scope, lateKey));
  const admitted = lateKeys.length === 0 ? undefined : admitToStore(request);
  if (admitted) await admitted;
  const newKeys = new NewKeys(request, scope);
  configuration.waitingWithConnection.add();
  try {
    for (const key of keys) {
      if (!scope.live) throw scope.endedError();
      const { locks } = configuration;
      if (!grants.find(key, locks.space)) await newKeys.acquire(key, suspended);
      // Configurations with different stores share the key's one guard, so their calls must take turns as well.
      for (const owned of [...grants.allOf(key), ...newKeys.grants.filter((grant) => grant.key === key)]) {
        const nearest = call.reliance.find(key, owned.space);
        const within = nearest?.isWithin(owned) ? nearest : owned;
        refuseBesideLender(call, within);
        call.addGrant(await locks.acquire(request, key, within));
      }
    }
    call.takePermit()?.release();
    // Another call's allowStaleSnapshot speaks for that call alone.
    const staleKey = keys.find((key) => grants.isNewerThanSnapshot(key));
    if (staleKey !== undefined) await scope.exclusive(() => refuseStale(call, scope, staleKey));
    if (newKeys.grants.length === 0) return;
    await newKeys.guard();
    grants.onClosed(call.reporter.acquired(call.budget, newKeys.grants, settings.longHoldMs));
  } finally {
    configuration.waitingWithConnection.done();
    newKeys.finish();
  }
}

/** The keys that one call brings into a transaction. They become the transaction's once all of them are guarded. */
class NewKeys {
  readonly grants: Grant[] = [];
  readonly #claims: Grant[] = [];
  #state: 'wanted' | 'owned' | 'abandoned' = 'wanted';
  #attempt: Promise<unknown> | undefined;

  constructor(
    private readonly request: CallRequest,
    private readonly scope: Scope,
  ) {}

  async acquire(key: string, suspended: readonly Scope[]): Promise<void> {
    const { request, scope } = this;
    const { call } = request;
    const { locks } = call.plan.configuration;
    const claim = call.addGrant(await scope.grants.claimFor(key, locks.space).acquire(request));
    if (scope.grants.find(key, locks.space)) return void call.closeGrants((grant) => grant === claim);
    this.#claims.push(claim);
    // A suspended transaction may have gained the key, through a parallel call, while this one waited for another.
    refuseKeysOf(suspended, call);
    const others = scope.grants.owns(key) ? [] : grantsInOtherStores(call, key, request.database);
    for (const other of others) this.grants.push(await locks.acquire(request, key, other));
    const grant = await locks.acquire(request, key, grantToReenter(call, key));
    if (!request.guarded) grant.dependOnLease();
    this.grants.push(grant);
  }

  async guard(): Promise<void> {
    const { request, scope } = this;
    const keys = this.grants.map(({ key }) => key);
    // A sibling's slow statement is no silence of the server, so the limit starts with this call's turn.
    await scope.exclusive(() => Promise.resolve());
    const guards = new GuardAttempts(scope.transaction.session, true);
    await waitForGuards(request, {
      keys,
      guards,
      inTurn: (task) => scope.exclusive(task),
      attempt: (waitMs) => (this.#attempt = this.#tryGuards(guards, waitMs)),
    });
    if (!this.grants.some(isNested)) return;
    try {
      await checkOuterGrants(this.grants);
    } catch (error) {
      scope.transaction.abort(error);
      throw error;
    }
  }

  /**
   * A guard that is granted after its call has given up cannot be given back, so its key stays with the transaction.
   * Otherwise the key's next holder would wait at that guard, while the transaction may come to wait for the key.
   */
  finish(): void {
    const claims = this.request.call.removeGrants((grant) => this.#claims.includes(grant));
    if (this.#state === 'wanted') this.#state = 'abandoned';
    const giveBack = (): void => void closeAll(this.#state === 'owned' ? claims : [...claims, ...this.grants]);
    // A silent server may never answer, so the wait also ends with the transaction.
    if (this.#attempt) void this.scope.transaction.failed.race(this.#attempt).catch(ignore).then(giveBack);
    else giveBack();
  }

  async #tryGuards(guards: GuardAttempts, waitMs: number): Promise<GuardResult> {
    const { request, scope } = this;
    const { call, database } = request;
    const { transaction } = scope;
    const { session } = transaction;
    try {
      const fresh = this.grants.filter(({ key }) => !scope.grants.owns(key));
      const unguarded = request.guarded ? unguardedOf(call, fresh, database) : [];
      // Only taking a guard moves the snapshot that BEGIN may have taken.
      const takesNone = unguarded.every(({ key }) => session.kept.some((grant) => grant.key === key));
      const begunEarlier = takesNone && transaction.askedForGuards;
      const late =
        transaction.touched || begunEarlier
          ? fresh.filter(({ key }) => protectsReads(key) && !sharedAllAlong(call, scope, key))
          : [];
      if (late[0]) await refuseStale(call, scope, late[0].key);
      if (this.#state !== 'wanted') return 'busy';
      if (unguarded.length > 0) {
        const sentAt = performance.now();
        const result = await guards.attempt(unguarded, waitMs, async (wanted) => {
          if (!wanted) return 'held';
          transaction.noteGuardRequest();
          return transaction.control.guard(wanted, !transaction.touched);
        });
        if (result !== 'held' || !transaction.open) return result;
        session.heartbeat.heard(sentAt);
        guards.attach(unguarded);
      }
      for (const grant of this.grants) {
        scope.grants.add(grant, this.#state === 'wanted');
        shareReadBarrier(grant, scope);
        noteIfBorrowed(grant, scope);
      }
      if (call.plan.settings.allowStaleSnapshot) for (const { key } of late) scope.grants.noteNewerThanSnapshot(key);
      this.#state = 'owned';
      transaction.abortOnLoss(this.grants);
      return 'held';
    } finally {
      void Promise.resolve().then(() => (this.#attempt = undefined));
    }
  }
}

/** The claim of an idempotency key sees its row under any snapshot. */
function protectsReads(key: string): boolean {
  return !isIdempotencyLock(key);
}

/** Whether the call's chain has shared the key, or had a permit, since before the transaction began. */
function sharedAllAlong({ plan, reliance }: Call, { transaction }: Scope, key: string): boolean {
  const grant = reliance.find(key, plan.configuration.locks.space);
  if (!grant || grant.root.mode === EXCLUSIVE) return false;
  return grant.findGuard(transaction.database) !== undefined && grant.aloneSince < transaction.startedAt;
}

async function refuseStale({ plan }: Call, { transaction: { control } }: Scope, key: string): Promise<void> {
  if (plan.settings.allowStaleSnapshot || !(await control.keepsSnapshot())) return;
  const level = await control.isolation();
  const where = keepsSnapshot(level) ? `${level} transaction` : 'transaction of unknown isolation';
  const message =
    `${plan.method} asks for ${quote(key)} in a ${where} that may have ` +
    'read already, so it would not see what the last holder wrote. Take the key on the outermost call, run that ' +
    "with isolation 'READ COMMITTED', or set allowStaleSnapshot.";
  throw new StaleSnapshotError(message, { key });
}
