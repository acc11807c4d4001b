import { expect } from 'chai';
import { current, withLock } from 'locked-transactional';
import { once } from 'node:events';
import { RedlockMutex } from 'redis-semaphore';
import { expectDeadlockFound, expectHandOver } from '../redis/between-processes';
import { fairCases } from '../redis/fair-cases';
import { expectFallback, TIMEOUT } from '../redis/fallback-cases';
import { underLoad } from '../redis/load';
import { failure, keysOf, mustNotRun, SLACK_MS, useRig, within } from '../redis/rig';
import { uniqueKey } from '../../support/stack';
import { ask, startRedlock, until, useTopology } from '../../support/topologies';
import { conformsOn } from './conformance';

describe('redlock', () => {
  const redis = useTopology(startRedlock);
  const leases = (key: string) => Promise.all(redis.servers.map((server) => ask(server, 'GET', `mutex:${key}`)));
  const holders = async (key: string) => (await leases(key)).filter(Boolean).length;
  const gone = (key: string) =>
    until(async () => (await Promise.all(redis.servers.map((each) => keysOf(each, key)))).flat().length === 0, 5000);
  const killOne = () => redis.servers[2].kill().then(() => redis.servers[2].start);
  const freezeOne = async () => {
    process.kill(redis.servers[2].pid, 'SIGSTOP');
    return () => process.kill(redis.servers[2].pid, 'SIGCONT');
  };

  conformsOn('redlock', () => redis.spec);
  conformsOn('redlock with one server down', () => redis.spec, killOne);
  conformsOn('redlock with one server frozen', () => redis.spec, freezeOne);
  describe('a fair queue', () => fairCases(redis));

  describe('faults', () => {
    const rig = useRig();

    it('hands over a key and finds a deadlock with one server down', async () => {
      rig.afterTest(await killOne());
      const spec = { ...redis.spec, client: { stringNumbers: true, keyPrefix: 'app:' } };
      rig.open(spec);
      await expectHandOver(rig, spec);
      await expectDeadlockFound(rig, spec);
    });

    it('does not wait for a silent server to take, refuse, renew or release', async () => {
      const { proxies } = await rig.openProxied({ ...redis.spec, options: { commandTimeoutMs: 20_000 } });
      const [key, split] = [uniqueKey(), uniqueKey()];
      proxies[0].hold();
      await ask(redis.servers[1], 'SET', `mutex:${split}`, 'rival');
      expect((await failure(withLock({ key: split, waitMs: 0 }, mustNotRun))).name).to.equal('LockTimeoutError');
      await within(SLACK_MS, () => withLock(key, () => {}));
      await withLock({ key, leaseMs: 600 }, () => new Promise((resolve) => setTimeout(resolve, 1000)));
    });

    it('gives back a minority while it waits, and late grants after it has given up', async () => {
      const { proxies, clients } = await rig.openProxied(redis.spec);
      const key = uniqueKey();
      for (const proxy of proxies.slice(1)) proxy.hold('up');
      const error = await failure(withLock({ key, waitMs: 700, leaseMs: 60_000 }, mustNotRun));
      expect(error.name).to.equal('LockUnavailableError');
      expect(String(error.cause)).to.include('2 of 3 Redis servers');
      for (const proxy of proxies) proxy.restore();
      await Promise.all(clients.map((client) => client.call('PING')));
      await gone(key);

      for (const server of redis.servers.slice(1)) await ask(server, 'SET', `mutex:${key}`, 'rival');
      const waiting = withLock({ key, waitMs: 20_000, leaseMs: 60_000 }, () => 'ran');
      await until(() => ask(redis.servers[1], 'EXISTS', `mutex-queue:${key}`));
      await until(async () => (await leases(key))[0] === null, 2000);
      await ask(redis.servers[1], 'DEL', `mutex:${key}`);
      expect(await waiting).to.equal('ran');
    });

    it('loses a lease that a majority has lost, and does not recreate it', async () => {
      await rig.openProxied(redis.spec);
      const key = uniqueKey();
      let left: unknown[] = [];
      const call = withLock({ key, leaseMs: 3000 }, async () => {
        const lost = once(current()!.signal, 'abort');
        await until(async () => (await holders(key)) === 3);
        await Promise.all(redis.servers.slice(1).map((server) => ask(server, 'DEL', `mutex:${key}`)));
        await within(1000 + SLACK_MS, () => lost);
        left = await leases(key);
      });
      expect((await failure(call)).name).to.equal('LockLostError');
      expect(left.slice(1)).to.deep.equal([null, null]);
    });

    it('keeps a lease while a majority is away for less than its time, and mends a minority', async () => {
      const { proxies } = await rig.openProxied({ ...redis.spec, client: { retryStrategy: () => 50 } });
      const key = uniqueKey();
      await withLock({ key, leaseMs: 3000 }, async () => {
        await until(async () => (await holders(key)) === 3);
        await ask(redis.servers[0], 'DEL', `mutex:${key}`);
        for (const proxy of proxies.slice(1)) proxy.refuse();
        for (let renewal = 0; renewal < 2; renewal += 1) await proxies[0].once('up', /eval/i, 'pass');
        expect(await holders(key)).to.equal(2);
        for (const proxy of proxies) proxy.restore();
        await until(async () => (await holders(key)) === 3, 3000);
      });
      await gone(key);
    });

    it("excludes redis-semaphore's RedlockMutex, and is excluded by it", async () => {
      await rig.openProxied(redis.spec);
      const key = uniqueKey();
      const mutex = new RedlockMutex(redis.servers.map(rig.ioredis), key, { acquireAttemptsLimit: 1 });
      expect(await withLock(key, () => mutex.tryAcquire())).to.equal(false);
      await mutex.acquire();
      expect((await failure(withLock({ key, waitMs: 100 }, mustNotRun))).name).to.equal('LockTimeoutError');
      const waiting = withLock(key, () => 'ran');
      await mutex.release();
      expect(await waiting).to.equal('ran');
    });

    it('falls back on the guard with a silent majority, without a timeout for each call', async () => {
      const store = await rig.openProxied({ ...redis.spec, options: TIMEOUT });
      for (const proxy of store.proxies.slice(1)) proxy.drop();
      await expectFallback(await rig.counter(), store, store.proxies[1].restore);
    });

    it('loses nothing and fails no call while each server restarts in turn', () =>
      underLoad(rig, redis.spec, async (progress) => {
        for (const server of redis.servers) {
          await server.kill();
          await progress().finally(server.start);
        }
      }));
  });

  describe('with no guard', () => {
    const rig = useRig({ guard: false });

    it('keeps processes apart by itself, with one server down', async () => {
      rig.afterTest(await killOne());
      await underLoad(rig, redis.spec, async (progress) => {
        for (let round = 0; round < 5; round += 1) await progress();
      });
    });
  });
});
