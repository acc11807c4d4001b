import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'chai';
import {
  detach,
  withLock,
  withLockedTransaction,
  type Defaults,
  type LockedTransactionOptions,
} from 'locked-transactional';
import { Barrier } from '../../src/testing/conformance/case';
import type { Dialect } from './backends/backend';
import { usePeer, type Peer, type PeerContext } from './peer';
import { startProxy, type Proxy } from './proxy';
import { describeStack, openStack, targets, uniqueKey, useStack, type Stack, type StackOptions } from './stack';

export { Barrier, refuse, Refused } from '../../src/testing/conformance/case';

/** Where transactions run side by side. */
export const SERVERS: Dialect[] = ['postgres', 'mariadb', 'mysql'];
/** Where processes share the data. */
const SHARED: Dialect[] = [...SERVERS, 'sqlite'];

/** BATCH=1 runs the same races with `batch` on. */
const batch = process.env.BATCH === '1';

export interface Scope {
  dialects?: Dialect[];
  orm?: string;
  /** By default both with and without. */
  redis?: boolean;
  /** Asked for when the tests start. */
  options?: () => Partial<StackOptions>;
}

/** A `describe` for each target in the scope, with a stack here and the same one in another process. */
export function describeRaces(title: string, scope: Scope, define: (stack: Stack, peer: Peer) => void): void {
  const { dialects = SHARED, orm } = scope;
  for (const target of targets.filter((each) => dialects.includes(each.dialect) && each.orm === (orm ?? each.orm))) {
    for (const redis of scope.redis === undefined ? [false, true] : [scope.redis]) {
      describe(`${title}: ${describeStack({ ...target, redis })}${batch ? ', batched' : ''}`, () => {
        // MySQL's own default level refuses a lock that is taken after a read.
        const defaults: Defaults = { isolation: 'READ COMMITTED', waitMs: 30_000, batch };
        const options: StackOptions = { ...target, redis, defaults };
        before(() => void Object.assign(options, scope.options?.()));
        const stack = useStack(options);
        // A process takes a second to start.
        define(stack, define.length > 1 ? usePeer(stack) : (undefined as never));
      });
    }
  }
}

/** Runs the test with the same stack behind a proxy to its database. That replaces the configuration for good. */
export async function throughProxy(
  { options }: Stack,
  test: (proxied: Stack, proxy: Proxy) => Promise<void>,
): Promise<void> {
  const proxy = await startProxy(options.url!);
  const proxied = await openStack({ ...options, url: proxy.url });
  try {
    await test(proxied, proxy);
  } finally {
    proxy.restore();
    await proxied.close();
    await proxy.close();
  }
}

/** A new row, whose id also serves as its key. */
export async function newCounter({ rows }: Stack, value = 0): Promise<string> {
  const key = uniqueKey('counter');
  await rows.insert(key, value);
  return key;
}

/** Loses updates unless something keeps its callers apart. Returns what it read. */
export async function increment({ rows }: Stack, id: string): Promise<number> {
  const seen = (await rows.read(id))!;
  await rows.update(id, seen + 1);
  return seen;
}

/** The same under the lock, in the other process. */
export function incrementIn(peer: Peer, key: string, options: Partial<LockedTransactionOptions> = {}): Promise<number> {
  const job = ({ withLockedTransaction, rows }: PeerContext, key: string, given: typeof options) =>
    withLockedTransaction({ ...given, key }, async () => {
      const seen = (await rows.read(key))!;
      await rows.update(key, seen + 1);
      return seen;
    });
  const result = peer.run(job, key, options);
  // It is often awaited only after the holder has finished.
  result.catch(() => {});
  return result;
}

/** Queues the members of a batch behind a holder, so that all are waiting when the first has its turn. */
export async function queued<T>(key: string, members: (() => Promise<T>)[], options = {}): Promise<Promise<T>[]> {
  const barrier = new Barrier();
  const holder = withLock(key, barrier.pass);
  await barrier.reached;
  const calls = members.map((member) => withLockedTransaction({ key, batch: true, ...options }, member));
  calls.forEach((call) => call.catch(() => {}));
  barrier.open();
  await holder;
  return calls;
}

/** Whether a call of this process waits for the key. */
export function isQueuedFor({ handle }: Stack, key: string): boolean {
  return handle.locks().some((each) => each.key === key && each.waiting > 0);
}

export function isBusyFor(peer: Peer, key: string): Promise<boolean> {
  const job = ({ withLockedTransaction }: PeerContext, key: string) =>
    withLockedTransaction({ key, waitMs: 0, onBusy: () => true }, () => false);
  return peer.run(job, key);
}

export async function until(state: string, isReached: () => unknown): Promise<void> {
  const deadline = Date.now() + 20_000;
  while (!(await isReached())) {
    if (Date.now() > deadline) expect.fail(`Gave up waiting until ${state}.`);
    await sleep(5);
  }
}

const GUARD_WAITERS: Partial<Record<Dialect, string>> = {
  postgres: "SELECT 1 AS one FROM pg_locks WHERE locktype = 'advisory' AND NOT granted",
  mariadb: "SELECT 1 AS one FROM information_schema.processlist WHERE state = 'User lock'",
  mysql: "SELECT 1 AS one FROM information_schema.processlist WHERE state = 'User lock'",
};

/** Resolves once the database server has a session that waits for a guard. */
export function untilWaitingAtGuard({ options, query }: Stack): Promise<void> {
  const waiters = () => detach(() => query(GUARD_WAITERS[options.dialect]!));
  return until('a session waits for a guard', async () => (await waiters()).length > 0);
}

export function untilWaitingForRow({ options, query }: Stack): Promise<void> {
  const sql =
    options.dialect === 'postgres'
      ? "SELECT 1 AS one FROM pg_locks WHERE locktype = 'transactionid' AND NOT granted"
      : "SELECT 1 AS one FROM information_schema.processlist WHERE LOWER(state) = 'updating' AND command <> 'Sleep'";
  return until('a session waits for a row', async () => (await detach(() => query(sql))).length > 0);
}

export function untilQueuedInRedis({ redis }: Stack, key: string, tickets = 1): Promise<void> {
  return until(`${tickets} tickets are queued`, async () => (await redis!.zcard(`mutex-queue:${key}`)) === tickets);
}

export function failureOf(call: Promise<unknown>): Promise<Error & Record<string, unknown>> {
  return call.then(
    () => expect.fail('The call should have been rejected.'),
    (error) => error,
  );
}
