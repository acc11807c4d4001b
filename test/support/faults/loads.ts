// Jobs for a peer, whose heap and timers hold nothing of the test runner's.
import type { PeerContext } from '../peer';

type Timer = { _destroyed?: boolean; origin: Error };
type Context = PeerContext & { timers?: Set<WeakRef<Timer>>; shutdown?: AbortSignal };

/** Also makes a signal that outlives the calls, as an application's shutdown signal does. */
export function watchTimers(context: Context) {
  const timers = (context.timers = new Set());
  context.shutdown = new AbortController().signal;
  const init = (_id: number, type: string, _trigger: number, timer: object) => {
    if (type === 'Timeout') timers.add(new WeakRef(Object.assign(timer, { origin: new Error() })));
  };
  context.require('node:async_hooks').createHook({ init }).enable();
}

/** Counts timers that are unreferenced too, which no list of active resources shows. */
export async function census({ timers, shutdown, events, handle, redis, require }: Context) {
  const collect = async () => {
    await new Promise(setImmediate);
    gc!();
  };
  events.length = 0;
  await collect();
  const pending = [...timers!].filter((reference) => {
    const timer = reference.deref();
    // A pool has timers of its own for idle connections.
    return timer?._destroyed === false && !/node_modules.(pg|mysql2|mariadb)/.test(timer.origin.stack!);
  });
  timers!.clear();
  for (const timer of pending) timers!.add(timer);
  await collect();
  const emitters: NodeJS.EventEmitter[] = redis ? [process, redis, redis.stream] : [process];
  return {
    heap: process.memoryUsage().heapUsed,
    timers: pending.length,
    locks: handle.locks().length,
    listeners: emitters.flatMap((emitter) => emitter.eventNames().flatMap((name) => emitter.listeners(name))).length,
    abortListeners: require('node:events').getEventListeners(shutdown, 'abort').length,
  };
}

/** One call in twenty has a transaction, which is much slower than a lock. */
export async function takeDistinctKeys({ withLock, withLockedTransaction, shutdown, events }: Context, count: number) {
  let next = 0;
  let ran = 0;
  const caller = async () => {
    while (next < count) {
      const call = next++ % 20 === 0 ? withLockedTransaction : withLock;
      await call({ key: `distinct:${count}:${next}`, signal: shutdown }, () => (ran += 1));
      events.length = 0;
    }
  };
  await Promise.all(Array.from({ length: 100 }, caller));
  return ran;
}

/** Half of the waits time out, and half are aborted once those have. */
export async function giveUpWaiting(context: Context, keys: string[], count: number, holdHere: boolean) {
  const { withLock, withLockedTransaction, detach, shutdown } = context;
  const answers: Record<string, number> = {};
  const wait = (options: object) =>
    Array.from({ length: count / 2 }, (_, index) =>
      withLockedTransaction({ key: keys[index % keys.length], fair: index % 7 === 0, ...options }, () => 'done')
        .catch((error: Error) => error.name)
        .then((answer) => (answers[answer] = (answers[answer] ?? 0) + 1)),
    );
  const giveUp = async () => {
    const controller = new AbortController();
    const aborted = wait({ signal: controller.signal });
    await Promise.all(wait({ waitMs: 1000, signal: shutdown }));
    controller.abort();
    await Promise.all(aborted);
  };
  await (holdHere ? withLock(keys, () => detach(giveUp)) : giveUp());
  return answers;
}

/** The heap that waiters on one key take, and the processor time to queue and serve them. */
export async function crowdCost({ withLock, detach, events, shutdown: signal }: Context, waiters: number) {
  const heap = () => (gc!(), process.memoryUsage().heapUsed);
  const cpuNow = () => process.cpuUsage().user + process.cpuUsage().system;
  const key = 'crowded';
  let served = 0;
  const { calls, bytes, queueing, next, servingFrom } = await withLock(key, () =>
    detach(async () => {
      events.length = 0;
      const heapBefore = heap();
      const startedAt = cpuNow();
      const calls = Array.from({ length: waiters }, () => withLock({ key, signal }, () => (served += 1)));
      await new Promise(setImmediate);
      const queueing = cpuNow() - startedAt;
      const bytes = heap() - heapBefore;
      const extra = withLock(key, () => 'done').catch((error: Error) => error.name);
      const next = await Promise.race([extra, new Promise((resolve) => setImmediate(resolve, 'waiting'))]);
      return { calls: [...calls, extra], bytes, queueing, next, servingFrom: cpuNow() };
    }),
  );
  await Promise.all(calls);
  return { served, next, bytes, cpu: queueing + cpuNow() - servingFrom };
}
