import type { GuardResult } from '../../contracts/control';
import { Timer } from '../../support/clock';
import { CONTENDED_MS, HEAD_START_MS } from '../../support/limits';
import { ignore } from '../../support/promises';
import type { Call } from '../call';
import type { Configuration } from '../configuration';
import { Session } from '../transaction/session';
import { NO_ANSWER } from './connect';

const MAX_CONTENDED_KEYS = 1000;

/** When each key was last found taken, in the order in which that first happened. */
const contended = new WeakMap<Configuration, Map<string, number>>();

/** Those whose server has turned out to give each transaction one snapshot. */
const keepingSnapshots = new WeakSet<Configuration>();

/**
 * BEGIN and a try for the guard, sent while the store is asked for the lease of a key that is probably free. The call
 * queues as any other does, and takes this session over only once it has the lease. Trying the guard may take the
 * snapshot, which would miss the work of a holder that has only the lease. So this is for READ COMMITTED alone.
 */
export class HeadStart {
  #state: 'connecting' | 'sent' | 'over' = 'connecting';
  #session: Session | undefined;
  #answer: Promise<GuardResult | undefined> | undefined;
  /** A store that is slow to answer must not keep connections from the pool, or the guard from its next holder. */
  readonly #timer = new Timer(HEAD_START_MS, () => this.abandon(), false);

  constructor(private readonly call: Call) {
    const { database, pool } = call.plan.configuration;
    pool.connect(database, (connection) => this.#begin(new Session(database, connection))).catch(ignore);
  }

  /** Ask before the call queues. */
  static suits({ plan, caller }: Call): boolean {
    const { keys, modes, settings, configuration } = plan;
    const { store, locks, database } = configuration;
    const key = keys[0];
    if (!store || caller || modes || key === undefined || keys.length > 1) return false;
    if (settings.waitMs === 0 || settings.fair) return false;
    const isolation = settings.isolation ?? database.defaultIsolation;
    if (isolation ? isolation !== 'READ COMMITTED' : keepingSnapshots.has(configuration)) return false;
    if (locks.isInUse(key)) return (noteContention(configuration, key), false);
    const isCalm = performance.now() - (contended.get(configuration)?.get(key) ?? -Infinity) > CONTENDED_MS;
    return isCalm && (database.canBeginAtOnce?.() ?? false);
  }

  /** For a call that has its lease. Nothing if it must connect and begin as usual. */
  takeSession(): Session | undefined {
    if (this.#state !== 'sent') return void this.abandon();
    this.#end();
    this.call.takePermit()?.release();
    return this.#session;
  }

  /** After `takeSession`, and only once: it stands for the call's first attempt at its guard, unless it gives nothing. */
  takeAnswer(): Promise<GuardResult | undefined> | undefined {
    const answer = this.#answer;
    this.#answer = undefined;
    return answer;
  }

  /** The key is taken, or the store cannot be reached. */
  heldUp(): void {
    const { configuration, keys } = this.call.plan;
    noteContention(configuration, keys[0] as string);
    this.abandon();
  }

  abandon(): void {
    if (this.#state === 'over') return;
    this.#end();
    this.#answer = undefined;
    if (this.#session) this.#giveBack(this.#session);
  }

  #begin(session: Session): void {
    if (this.#state === 'over') return this.#giveBack(session);
    this.#state = 'sent';
    this.#session = session;
    session.heartbeat.heard(performance.now());
    this.#answer = session.mutex.run(() => this.#tryGuard(session));
    this.#answer.catch(ignore);
  }

  async #tryGuard({ control }: Session): Promise<GuardResult | undefined> {
    const { keys, settings, configuration } = this.call.plan;
    const { isolation = configuration.database.defaultIsolation, readOnly = false, leaseMs } = settings;
    const result = await control.begin({ isolation, readOnly, guard: { keys, waitMs: 0, leaseMs } });
    if (result !== 'held' || isolation || !(await control.keepsSnapshot())) return result;
    keepingSnapshots.add(configuration);
    await control.rollback();
    await control.cleanUp?.()?.catch(() => Promise.reject(this.call.budget.overloaded(keys[0], NO_ANSWER)));
    return undefined;
  }

  #end(): void {
    this.#state = 'over';
    this.#timer.clear();
  }

  #giveBack(session: Session): void {
    const { calls } = this.call.plan.configuration;
    calls.add();
    void session.rollBackAndRelease().then(() => calls.done());
  }
}

function noteContention(configuration: Configuration, key: string): void {
  let times = contended.get(configuration);
  if (!times) contended.set(configuration, (times = new Map()));
  times.set(key, performance.now());
  if (times.size > MAX_CONTENDED_KEYS) times.delete(times.keys().next().value as string);
}
