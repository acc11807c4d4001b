import type { Peer } from '../peer';
import { uniqueKey, type Stack } from '../stack';

/** A new key, which is also the id of a counter at zero. */
export async function newCounter(stack: Stack, label = 'fault'): Promise<string> {
  const key = uniqueKey(label);
  await stack.rows.insert(key, 0);
  return key;
}

/** Loses updates unless something keeps its callers apart. */
export async function increment({ rows }: Stack, id: string): Promise<void> {
  await rows.update(id, (await rows.read(id))! + 1);
}

/** `done`, or the name of the error. */
export function answerTo(call: Promise<unknown>): Promise<string> {
  return call.then(
    () => 'done',
    (error: Error) => error.name,
  );
}

export function errorOf(call: Promise<unknown>): Promise<Error & { key?: string }> {
  return call.then(
    () => Promise.reject(new Error('The call succeeded.')),
    (error) => error,
  );
}

export function stopwatch(): () => number {
  const startedAt = performance.now();
  return () => performance.now() - startedAt;
}

/** Work stops at `pass` until the test calls `open`. */
export function barrier() {
  let open!: () => void;
  let arrive!: () => void;
  const opened = new Promise<void>((resolve) => (open = resolve));
  const reached = new Promise<void>((resolve) => (arrive = resolve));
  return { open, reached, pass: () => (arrive(), opened) };
}

/** A peer's `run`, `reached` and `resume` in this process, so that one scene plays in one process or in two. */
export function localPeer(stack: Stack): Pick<Peer, 'run' | 'reached' | 'resume'> {
  const barriers = new Map<string, ReturnType<typeof barrier>>();
  const named = (name: string) => barriers.get(name) ?? barriers.set(name, barrier()).get(name)!;
  const pause = (name: string) => named(name).pass();
  const context = { ...require('locked-transactional'), ...stack, pause, tell: pause, require };
  return {
    run: async (job, ...args) => (await job(context, ...args)) as never,
    reached: (name) => named(name).reached,
    resume: (name) => named(name).open(),
  };
}
