import { Timer } from '../../support/clock';
import { FAIR_GIVE_WAY_MS, GIVE_WAY_MS } from '../../support/limits';
import { ignore } from '../../support/promises';
import type { Call } from '../call';
import { Session } from '../transaction/session';

/**
 * Gets a session for a call that has its keys: from the pool, or from a parent that has ended and kept its guards for
 * this call. If calls that wait for keys have the whole pool, none would ever come. The call then gives way to them:
 * it closes its own grants, and must take them again.
 */
export function connect(call: Call): Promise<Session> {
  const { plan, budget, caller } = call;
  const { configuration } = plan;
  const { database } = configuration;
  const bounded = call.grants.length > 0 || plan.given.waitMs !== undefined || caller?.transactions().length;
  const parents = parentSessions(call);
  if (!bounded && parents.length === 0) return database.connect().then((each) => new Session(database, each));
  budget.enter('connection');
  const deadline = bounded ? performance.now() + budget.graceMs : Infinity;
  const checkMs = plan.settings.fair ? FAIR_GIVE_WAY_MS : GIVE_WAY_MS;
  return new Promise((resolve, reject) => {
    const stops: (() => void)[] = [];
    let waiting = true;
    const end = (): void => {
      waiting = false;
      timer.clear();
      for (const stop of stops) stop();
    };
    const fail = (error: unknown): void => void (waiting && (end(), reject(error)));
    const lookAround = (): void => {
      const leftMs = deadline - performance.now();
      if (leftMs <= 0) return fail(budget.timeout(plan.keys[0], poolAdvice(call)));
      if (configuration.waitingWithConnection.count > 0 && call.grants.length > 0) giveWay(call);
      timer = new Timer(Math.min(call.grants.length > 0 ? checkMs : leftMs, leftMs), lookAround);
    };
    let timer = new Timer(checkMs, () => (stops.push(call.onCancel(fail)), lookAround()));
    for (const parent of parents) if (waiting) stops.push(parent.bequeath((session) => (end(), resolve(session))));
    if (!waiting) return;
    database
      .connect()
      .then((each) => (waiting ? (end(), resolve(new Session(database, each))) : each.release(false)), fail)
      .catch(ignore);
  });
}

/** The sessions of this pool that guard a grant which the call relies on. */
function parentSessions({ reliance, plan }: Call): Session[] {
  const { resource } = plan.configuration.database;
  const sessions: Session[] = [];
  for (const grant of reliance.grants) {
    for (let each: typeof grant | undefined = grant; each; each = each.parent) {
      const { guard } = each;
      if (guard instanceof Session && guard.database.resource === resource && !sessions.includes(guard)) {
        sessions.push(guard);
      }
    }
  }
  return sessions;
}

function giveWay(call: Call): void {
  for (const grant of call.grants) call.plan.configuration.locks.queueOf(grant)?.favourConnected();
  void call.closeGrants();
}

function poolAdvice({ caller, plan }: Call): string {
  if (plan.configuration.database.singleConnection) {
    return 'SQLite has one connection, and another transaction has it. Raise waitMs; or, inside a transaction that was started by hand, pass its query runner as the transaction option.';
  }
  return caller?.transactions().length
    ? "No connection came from the pool. A new transaction inside another (REQUIRES_NEW) needs a second one, and the pool is exhausted. Enlarge the pool, or join with propagation 'REQUIRED'."
    : 'No connection came from the pool. Enlarge the pool, raise waitMs, or check that the database is up.';
}
