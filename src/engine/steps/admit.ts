// Keeps a burst off the store and the pool. A call keeps its permit until it has what it needs to start, or finds that
// it must wait for somebody else.
import { Timer } from '../../support/clock';
import type { Wait } from '../../support/promises';
import type { Semaphore } from '../../support/semaphore';
import { withStackLimit } from '../../support/stack-limit';
import type { Backlog, WaitEnd } from '../backlog';
import { NO_CONNECTION } from './connect';
import type { CallRequest } from './lock-request';

const TOO_MANY = 'This process has more calls than the lock store has answered in that time. Make fewer at once.';

/** For a call that will begin a transaction. One that has anything which the pool's users may wait for needs none. */
export function admitToPool(request: CallRequest): Wait {
  const { reliance, plan } = request.call;
  if (reliance.grants.length > 0 || request.keepsConnection) return undefined;
  const { permits, backlog } = plan.configuration.pool;
  return admit(request, permits, 'connection', NO_CONNECTION, backlog);
}

/** For a call that needs no connection from the pool. */
export function admitToStore(request: CallRequest): Wait {
  const { store, storePermits } = request.call.plan.configuration;
  return store && admit(request, storePermits, 'lease', TOO_MANY);
}

function admit(
  { call, budget, fair }: CallRequest,
  permits: Semaphore,
  stage: 'lease' | 'connection',
  advice: string,
  backlog?: Backlog,
): Wait {
  const { keys, configuration } = call.plan;
  const [key] = keys;
  // It will wait in the key's queue.
  if (key === undefined || (!fair && configuration.locks.isInUse(key))) return undefined;
  if (permits.tryAcquire()) return void call.keepPermit(permits);
  budget.enter(stage);
  if (backlog?.isHopeless(budget.graceMs)) {
    const why = `It was refused at once, since ${backlog.length} calls wait before it.`;
    throw withoutStack(() => budget.overloaded(key, `${why} ${advice}`));
  }
  return new Promise<void>((resolve, reject) => {
    const leave = backlog?.add();
    const end = (how: WaitEnd): void => (timer.clear(), stopWaiting(), stopListening(), leave?.(how));
    const timeOut = (): void => (end('timed-out'), reject(withoutStack(() => budget.overloaded(key, advice))));
    const start = (): void => (end('served'), call.keepPermit(permits), budget.noteAdmission(), resolve());
    const timer = new Timer(budget.graceMs, timeOut);
    const stopListening = call.onCancel((reason) => (end('cancelled'), reject(reason)));
    const stopWaiting = permits.wait(start, false);
  });
}

/** A stack is most of what a refusal costs, and this one would show only the library's own frames. */
function withoutStack(create: () => Error): Error {
  return withStackLimit(0, create);
}
