import { fork } from 'node:child_process';
import { EventEmitter, once } from 'node:events';
import type * as library from 'locked-transactional';
import type { Stack, StackOptions } from './stack';

/** What a job has in its process. It is sent as source text, so it can use nothing else but its arguments. */
export type PeerContext = typeof library &
  Stack & {
    /** A barrier: tells the test, and waits for its `resume`. */
    pause(name: string): Promise<void>;
    /** Tells the test, and goes on. */
    tell(name: string): void;
    require: NodeJS.Require;
  };

export interface Peer {
  pid: number;
  /** Rejects with an Error that has the name, message and key of the one thrown there. */
  run<Args extends unknown[], Result>(
    job: (context: PeerContext, ...args: Args) => Result,
    ...args: Args
  ): Promise<Awaited<Result>>;
  /** Resolves at the job's `pause` or `tell` of that name, once for each. */
  reached(name: string): Promise<void>;
  resume(name: string): void;
  signal(signal: NodeJS.Signals): void;
  /** Its exit code. */
  exited: Promise<number | null>;
  /** Closes its stack, and fails unless the process then exits by itself. */
  close(): Promise<void>;
  kill(): Promise<void>;
}

/**
 * Another process with the same stack. Give it `stack.options`, whose URLs are filled in.
 * It runs the library's source, or the built package in the folder `build`.
 */
export async function startPeer(options: StackOptions, build?: string): Promise<Peer> {
  const child = fork(require.resolve('./peer-main'), [JSON.stringify(options)], {
    execArgv: ['--expose-gc', '-r', require.resolve('./register.cjs')],
    // The first release takes only ioredis.
    env: { ...process.env, LIBRARY_BUILD: build, ...(build && { REDIS_CLIENT: 'ioredis' }) },
  });
  const exited = once(child, 'exit').then(([code]) => code as number | null);
  const gone = exited.then((code) => Promise.reject(new Error(`The peer exited with ${code ?? child.signalCode}.`)));
  gone.catch(() => {});
  const arrivals = new EventEmitter().setMaxListeners(0);
  const inbox: { topic: string; value?: unknown; error?: object }[] = [];
  child.on('message', (message: (typeof inbox)[number]) => {
    inbox.push(message);
    arrivals.emit(message.topic);
  });
  const receive = async (topic: string) => {
    for (;;) {
      const index = inbox.findIndex((message) => message.topic === topic);
      if (index >= 0) return inbox.splice(index, 1)[0];
      await Promise.race([once(arrivals, topic), gone]);
    }
  };
  let jobs = 0;
  await receive('ready');
  return {
    pid: child.pid!,
    exited,
    async run(job, ...args) {
      const topic = `job ${++jobs}`;
      child.send({ topic, source: String(job), args });
      const { value, error } = await receive(topic);
      if (error) throw Object.assign(new Error(), error);
      return value as never;
    },
    reached: async (name) => void (await receive(`at ${name}`)),
    resume: (name) => void child.send({ resume: name }),
    signal: (signal) => void child.kill(signal),
    async close() {
      if (child.connected) child.disconnect();
      const limit = setTimeout(() => child.kill('SIGKILL'), 20_000);
      const code = await exited;
      clearTimeout(limit);
      if (code !== 0) throw new Error(`The peer did not exit by itself: ${code ?? child.signalCode}.`);
    },
    async kill() {
      child.kill('SIGKILL');
      await exited;
    },
  };
}

/** A peer for the surrounding `describe`, on the stack that it opened before. */
export function usePeer(stack: Stack, changes: Partial<StackOptions> = {}): Peer {
  const peer = {} as Peer;
  before(async () => Object.assign(peer, await startPeer({ ...stack.options, ...changes })));
  after(() => peer.close?.());
  return peer;
}
