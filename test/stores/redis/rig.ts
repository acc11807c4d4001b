import assert from 'node:assert/strict';
import Redis from 'ioredis';
import { withLock, type LockOptions } from 'locked-transactional';
import { startPeer, type Peer } from '../../support/peer';
import { startProxy } from '../../support/proxy';
import { uniqueKey, useStack } from '../../support/stack';
import { ask, openStore, until, type StoreSpec } from '../../support/topologies';

/** What a loaded machine may add to a promised time. */
export const SLACK_MS = 400;

export type Rig = ReturnType<typeof useRig>;

/** A database for the surrounding `describe`, and stores, proxies and peers that are tidied after each test. */
export function useRig({ guard = true } = {}) {
  const stack = useStack({ orm: 'typeorm', dialect: 'postgres', guard });
  const undo: (() => unknown)[] = [];
  const kept: Peer[] = [];
  const killed = new Set<Peer>();
  let lent = 0;
  afterEach(async () => {
    for (const step of undo.splice(0).reverse()) await step();
    kept.splice(0, kept.length, ...kept.filter((peer) => !killed.has(peer)));
    lent = 0;
  });
  after(() => Promise.all(kept.map((peer) => peer.close())));

  return {
    stack,
    afterTest: (step: () => unknown) => void undo.push(step),

    /** The store of this process. */
    open(spec: StoreSpec) {
      const store = openStore(stack.database, spec);
      undo.push(store.close);
      return store;
    },

    /** The store of this process, connected, with a proxy in front of each server. */
    async openProxied(spec: StoreSpec) {
      const proxies = await Promise.all(spec.ports.map((port) => startProxy(`redis://127.0.0.1:${port}`)));
      undo.push(() => Promise.all(proxies.map((proxy) => proxy.close())));
      const store = this.open({ ...spec, ports: proxies.map(({ port }) => port) });
      undo.push(() => proxies.forEach((proxy) => proxy.restore()));
      await withLock({ key: uniqueKey(), waitMs: 10_000 }, () => {});
      await until(() => store.clients.every(({ status }) => status === 'ready'));
      return { ...store, proxies, proxy: proxies[0] };
    },

    /** An ioredis client, whichever the store has. */
    ioredis({ port }: { port: number }) {
      const client = new Redis({ host: '127.0.0.1', port });
      undo.push(() => client.disconnect());
      return client;
    },

    /** Another process, connected to the store. */
    async peer(spec: StoreSpec) {
      const index = lent++;
      const peer = (kept[index] ??= await startPeer(stack.options));
      void peer.exited.then(() => killed.add(peer));
      await peer.run(async ({ require, database, withLock }, spec) => {
        Object.assign(globalThis, { store: require('./topologies').openStore(database, spec) });
        await withLock({ key: `warm:${process.pid}`, waitMs: 10_000 }, () => {});
      }, spec);
      undo.push(async () => {
        peer.signal('SIGCONT');
        if (!killed.has(peer)) await peer.run(() => Reflect.get(globalThis, 'store').close());
      });
      return peer;
    },

    /** A key, and a row of that name that counts from 0. */
    async counter(key = uniqueKey()) {
      await stack.rows.insert(key, 0);
      const read = async () => (await stack.rows.read(key))!;
      return { key, read, increment: async () => void (await stack.rows.update(key, (await read()) + 1)) };
    },

    /** Has the peer take the key. The result releases it. */
    async holdIn(peer: Peer, options: LockOptions) {
      const held = peer.run(({ withLock, pause }, options) => withLock(options, () => pause('held')), options);
      await Promise.race([peer.reached('held'), held]);
      const release = () => (peer.resume('held'), held);
      undo.push(() => release().catch(() => {}));
      return release;
    },
  };
}

/** The error that the call rejects with. */
export function failure(call: Promise<unknown>): Promise<Error & { holder?: { pid: number } }> {
  return call.then(
    () => assert.fail('The call succeeded.'),
    (error) => error,
  );
}

export async function within<T>(limitMs: number, work: () => Promise<T>): Promise<T> {
  const startedAt = performance.now();
  const result = await work();
  const tookMs = Math.round(performance.now() - startedAt);
  assert.ok(tookMs <= limitMs, `Took ${tookMs} ms, and ${limitMs} ms are promised.`);
  return result;
}

export const median = (values: number[]) => [...values].sort((a, b) => a - b)[values.length >> 1];

export const mustNotRun = () => assert.fail('The method ran.');

export const queued = (server: { port: number }, key: string, tickets: number) =>
  until(async () => (await ask(server, 'ZCARD', `mutex-queue:${key}`)) === tickets);

export const keysOf = async (server: { port: number }, key: string) =>
  ((await ask(server, 'KEYS', `*${key}*`)) as string[]).sort();
