import { expect } from 'chai';
import type { LockStore } from 'locked-transactional';
import { redisLocks } from 'locked-transactional/redis';
import { once, type EventEmitter } from 'node:events';
import type { RedisClientType } from 'redis';
import { openReady, request } from '../../deployments/redis/features';
import { NODE_REDIS, type NodeRedisName } from '../../support/node-redis';
import { startProxy } from '../../support/proxy';
import { uniqueKey } from '../../support/stack';
import { ask, startCluster, startSentinel, startSingle, until, useTopology } from '../../support/topologies';
import { failure, keysOf, useRig } from '../redis/rig';
import { useNodeRedis, VERSIONS } from './libraries';

const options = { commandTimeoutMs: 300 };
const lock = (locks: LockStore, key = uniqueKey()) => request(locks, key).lease.then((lease) => lease.release());
const recovered = (locks: LockStore, key?: string) =>
  until(
    () =>
      lock(locks, key).then(
        () => true,
        () => false,
      ),
    40_000,
  );

describe('node-redis when its connection fails', () => {
  useNodeRedis();
  const redis = useTopology(startSingle);
  const rig = useRig();

  /** Both versions meet the fault together, to save time. */
  async function openBoth(client = {}) {
    const both = [];
    for (const library of VERSIONS) {
      const store = await rig.openProxied({ ...redis.spec, library, client, options });
      both.push({ ...store, client: store.given[0] as unknown as RedisClientType });
    }
    return both;
  }

  it('replaces a dead connection to a healthy server, whatever the reconnectStrategy', async () => {
    const both = await openBoth({ retryStrategy: () => false });
    const replace = async ({ proxy, locks, client }: (typeof both)[number]) => {
      const errors: unknown[] = [];
      client.on('error', (error) => errors.push(error));
      proxy.holdPresent();
      await failure(lock(locks));
      await recovered(locks);
      expect(errors).to.deep.equal([]);
    };
    await Promise.all(both.map(replace));
  });

  it('keeps a silent connection on which the application waits or watches, or whose server stalls', async () => {
    const [waiting, watching, stalled] = [await openBoth(), await openBoth(), await openBoth()];
    for (const { client } of watching) await client.watch('balance');
    for (const { proxy } of [...waiting, ...watching]) proxy.holdPresent();
    for (const { proxy } of stalled) proxy.hold('down');
    const counts = waiting.map(({ client }) => client.incr(uniqueKey()));
    const keep = async ({ proxy, locks, client }: (typeof waiting)[number]) => {
      const ended = once(client, 'end');
      await failure(lock(locks));
      // Each round of probing opens a connection.
      for (let round = 0; round < 2; round += 1) await Promise.race([proxy.once('up', /setinfo/i, 'pass'), ended]);
      proxy.restore();
      await recovered(locks);
      expect(client.socketEpoch).to.equal(1);
    };
    await Promise.all([...waiting, ...watching, ...stalled].map(keep));
    expect(await Promise.all(counts)).to.deep.equal([1, 1]);
  });

  it("gets past a handshake that is never answered, with the manual's settings", async () => {
    const stuck = async (library: NodeRedisName) => {
      const proxy = await startProxy(redis.servers[0].url);
      rig.afterTest(() => proxy.close());
      const socket = { host: '127.0.0.1', port: proxy.port, socketTimeout: 1000, reconnectStrategy: () => 50 };
      const client = NODE_REDIS[library]().createClient({ socket, pingInterval: 200 });
      await client.on('error', () => {}).connect();
      const locks = redisLocks(client, options);
      rig.afterTest(() => (locks.close?.(), client.destroy()));
      const held = proxy.once('up', /setinfo/i, 'hold');
      proxy.reset();
      await held;
      expect((await failure(lock(locks))).message).to.include('not connected');
      await recovered(locks);
    };
    await Promise.all(VERSIONS.map(stuck));
  });

  for (const library of VERSIONS) {
    for (const as of ['', 'shared']) {
      it(`leaves no lease from a request that the client kept for a restarted server: ${library} ${as}`, async () => {
        const { given, locks, proxy } = await rig.openProxied({ ...redis.spec, library, options: {} });
        const client = given[0] as unknown as RedisClientType;
        const key = uniqueKey();
        await (await request(locks, key, { as, fair: true }).lease).release();
        await ask(redis.servers[0], 'SCRIPT', 'FLUSH');
        // Stands for a request made just before the socket broke, which the client had not written yet.
        const asked = new Promise<ReturnType<typeof request>>((resolve) => {
          client.prependOnceListener('error', () => {
            Object.defineProperty(client, 'isReady', { value: true, configurable: true });
            resolve(request(locks, key, { as, fair: true }));
            Reflect.deleteProperty(client, 'isReady');
          });
        });
        const sent = proxy.once('up', /EVALSHA/, 'pass');
        proxy.reset();
        (await asked).cancel();
        await sent;
        for (let turn = 0; turn < 2; turn += 1) await client.ping();
        expect(await keysOf(redis.servers[0], key)).to.deep.equal([]);
      });
    }
  }
});

describe('node-redis through a failover', () => {
  useNodeRedis();

  describe('Sentinel', () => {
    const redis = useTopology(startSentinel);
    const rig = useRig();

    it('does not take a lease on the new master for a request that was withdrawn', async () => {
      const [master, replica] = redis.servers;
      const stores = [];
      for (const library of VERSIONS) stores.push(await openReady(rig, { ...redis.spec, library, options }));
      for (const { locks } of stores) await lock(locks);
      process.kill(master.pid, 'SIGSTOP');
      const key = uniqueKey();
      const withdraw = async ({ locks, given }: (typeof stores)[number]) => {
        const changed = new Promise<void>((resolve) => {
          (given[0] as EventEmitter).on('topology-change', ({ type }) => type === 'MASTER_CHANGE' && resolve());
        });
        await failure(request(locks, key, { as: 'shared' }).lease);
        await changed;
        await recovered(locks);
      };
      await Promise.all(stores.map(withdraw));
      expect(await ask(replica, 'INFO', 'replication')).to.include('role:master');
      expect(await keysOf(replica, key)).to.deep.equal([]);
    });
  });

  describe('Cluster', () => {
    const redis = useTopology(() => startCluster({ replica: true }));
    const rig = useRig();

    it('finds the replica that takes over from a frozen master', async () => {
      const stores = [];
      for (const library of VERSIONS) stores.push(await openReady(rig, { ...redis.spec, library, options }));
      // The slot of this tag is on the first master.
      const key = () => uniqueKey('{b}');
      process.kill(redis.servers[0].pid, 'SIGSTOP');
      await Promise.all(stores.map(({ locks }) => failure(lock(locks, key())).then(() => recovered(locks, key()))));
    });
  });
});
