import type { Connection } from '../../contracts/connection';
import type { Database } from '../../contracts/database';
import type { Grant } from '../../locks/grant';
import { Timer } from '../../support/clock';
import { FAIR_GIVE_WAY_MS, GIVE_WAY_MS } from '../../support/limits';
import { deferred, ignore } from '../../support/promises';
import type { Call } from '../call';
import { Session } from '../transaction/session';

export const NO_ANSWER = 'The database did not answer. Check the connection to it.';

export const NO_CONNECTION =
  'No connection came from the pool. Enlarge the pool, raise waitMs, or check that the database is up.';

/**
 * Gets a session for a call that has its keys: from the pool, or from a parent that has ended and kept its guards for
 * this call. If calls that wait for keys have the whole pool, none would ever come. The call then gives way to them:
 * it closes its own grants, and must take them again.
 */
export function connect(call: Call): Promise<Session> {
  const { plan, caller } = call;
  const { database, pool } = plan.configuration;
  const bounded = call.grants.length > 0 || plan.given.waitMs !== undefined || Boolean(caller?.transactions().length);
  if (bounded || call.reliance.grants.length > 0 || hasAncestors(call))
    return new ConnectionWait(call, bounded).start(guardSessions(call.reliance.grants, database));
  return pool.connect(database, (connection) => new Session(database, connection));
}

class ConnectionWait {
  readonly #result = deferred<Session>();
  readonly #stops: (() => void)[] = [];
  readonly #deadline: number;
  #waiting = true;
  #timer: Timer | undefined;

  constructor(
    private readonly call: Call,
    bounded: boolean,
  ) {
    call.budget.enter('connection');
    this.#deadline = bounded ? performance.now() + call.budget.graceMs : Infinity;
  }

  get #patienceMs(): number {
    return this.call.plan.settings.fair ? FAIR_GIVE_WAY_MS : GIVE_WAY_MS;
  }

  start(parents: readonly Session[]): Promise<Session> {
    this.#timer = new Timer(this.#patienceMs, () => this.#keepWaiting());
    for (const parent of parents) {
      if (this.#waiting) this.#stops.push(parent.bequeath((session) => this.#succeed(session)));
    }
    if (this.#waiting) this.#askInTurn();
    return this.#result.promise;
  }

  #askInTurn(): void {
    const { call } = this;
    const { permits } = call.plan.configuration.pool;
    if (call.takePermit() || permits.tryAcquire()) return this.#ask();
    // Through a promise, so that the pool is asked in this call's own async context.
    const turn = deferred();
    this.#stops.push(permits.wait(turn.resolve, call.grants.length > 0 || call.caller !== undefined));
    void turn.promise.then(() => (this.#waiting ? this.#ask() : permits.release()));
  }

  /** A request cannot be withdrawn, so it keeps its permit until the pool has answered. */
  #ask(): void {
    const { database, pool } = this.call.plan.configuration;
    let answered = false;
    const use = (connection: Connection): unknown => {
      answered = true;
      pool.permits.release();
      return this.#waiting ? this.#succeed(new Session(database, connection)) : connection.release(false);
    };
    pool.connect(database, use).catch((error: unknown) => {
      if (!answered) pool.permits.release();
      this.#fail(error);
    });
  }

  /** Most waits are over before this. */
  #keepWaiting(): void {
    const { call } = this;
    const { budget, plan } = call;
    const giveUp = (waitMs?: number): void => this.#fail(budget.overloaded(plan.keys[0], poolAdvice(call), waitMs));
    const leftMs = this.#deadline - performance.now();
    if (leftMs < Infinity) {
      const deadline = new Timer(leftMs, giveUp);
      this.#stops.push(() => deadline.clear());
    }
    if (hasAncestors(call)) {
      const waitMs = call.selfWaitMs;
      const ancestors = (): Session[] => ancestorSessions(call);
      this.#stops.push(
        plan.configuration.pool.watch({
          ancestors,
          foreignAncestors: () => foreignAncestors(call),
          waitMs,
          giveUp: () => giveUp(waitMs),
        }),
      );
    }
    this.#stops.push(call.onCancel((reason) => this.#fail(reason)));
    let stopListening = ignore;
    const giveWayIfNeeded = (): void => {
      const { waitingWithConnection } = plan.configuration;
      if (waitingWithConnection.count > 0) return giveWay(call);
      stopListening = waitingWithConnection.onAdded(() => (this.#timer = new Timer(this.#patienceMs, giveWayIfNeeded)));
    };
    this.#stops.push(() => stopListening());
    if (call.grants.length > 0) giveWayIfNeeded();
  }

  #succeed(session: Session | Promise<Session>): void {
    this.#end();
    this.#result.resolve(session as Session);
  }

  #fail(error: unknown): void {
    if (this.#waiting) this.#end();
    this.#result.reject(error);
  }

  #end(): void {
    this.#waiting = false;
    this.#timer?.clear();
    for (const stop of this.#stops) stop();
  }
}

/** The sessions of the database's pool that guard one of the grants. */
export function guardSessions(grants: readonly Grant[], { resource }: Database): Session[] {
  const sessions: Session[] = [];
  for (const grant of grants) {
    for (let each: typeof grant | undefined = grant; each; each = each.parent) {
      const { guard } = each;
      if (guard instanceof Session && guard.database.resource === resource && !sessions.includes(guard)) {
        sessions.push(guard);
      }
    }
  }
  return sessions;
}

/** The sessions of this pool whose transactions may be waiting for the call. */
function ancestorSessions({ caller, plan }: Call): Session[] {
  return caller?.keepers(plan.configuration.database.resource).map(({ session }) => session) ?? [];
}

function foreignAncestors({ caller, plan }: Call): object[] {
  return caller?.awaitedByForeign(plan.configuration.database.resource) ?? [];
}

function hasAncestors(call: Call): boolean {
  return call.caller !== undefined && ancestorSessions(call).length + foreignAncestors(call).length > 0;
}

function giveWay(call: Call): void {
  for (const grant of call.grants) call.plan.configuration.locks.queueOf(grant)?.favourConnected();
  void call.closeGrants();
}

function poolAdvice(call: Call): string {
  const { configuration, origin } = call.plan;
  if (configuration.database.singleConnection) {
    return 'SQLite has one connection, and another transaction has it. Raise waitMs; or, inside a transaction that was started by hand, pass its query runner as the transaction option.';
  }
  if (!hasAncestors(call)) return NO_CONNECTION;
  if (call.caller?.awaitedBy().length || foreignAncestors(call).length > 0) {
    return "No connection came from the pool, and the transaction that waits for this subscriber or callback keeps one. Use that transaction's manager, run the work in afterCommit(), or enlarge the pool.";
  }
  const what =
    origin === 'statement'
      ? 'A statement outside its open transaction (NOT_SUPPORTED)'
      : 'A new transaction inside another (REQUIRES_NEW)';
  return `No connection came from the pool. ${what} needs a second one, and the pool is exhausted. Enlarge the pool, or join with propagation 'REQUIRED'.`;
}
