import { expect } from 'chai';
import Redis, { Cluster } from 'ioredis';
import { withLock } from 'locked-transactional';
import { redisLocks, redlock } from 'locked-transactional/redis';
import { expectSharing, expectTurns, openStores, request } from '../../deployments/redis/features';
import { NODE_REDIS, type NodeRedisSettings } from '../../support/node-redis';
import { requirePinned } from '../../support/pinned';
import { freePort } from '../../support/servers';
import { uniqueKey } from '../../support/stack';
import { ask, startOneNodeClusters, startSingle, useTopology } from '../../support/topologies';
import { failure, useRig } from '../redis/rig';
import { useNodeRedis, VERSIONS } from './libraries';

const host = '127.0.0.1';
const SETTINGS: NodeRedisSettings[] = [
  { options: { RESP: 2 }, oddDefaults: 'in the options' },
  { options: { RESP: 3 }, oddDefaults: 'in the options' },
  { options: { RESP: 3 }, oddDefaults: 'in a view' },
];

describe('clients of node-redis', () => {
  useNodeRedis();
  const redis = useTopology(startSingle);
  const slots = useTopology(() => startOneNodeClusters(1));
  const rig = useRig();
  const SPECS = {
    'one server': () => redis.spec,
    'a Cluster': () => ({ ...slots.spec, kind: 'cluster' as const }),
    'one address that enforces slots': () => slots.spec,
  };

  for (const library of VERSIONS) {
    describe(library, () => {
      /** Of each kind, not connected. */
      const everyKind = (port: number) => {
        const { createClient, createCluster, createSentinel } = NODE_REDIS[library]();
        return [
          createClient({ socket: { host, port } }),
          createCluster({ rootNodes: [{ socket: { host, port } }] }),
          createSentinel({ name: 'locks', sentinelRootNodes: [{ host, port }] }),
        ];
      };

      for (const [name, spec] of Object.entries(SPECS)) {
        for (const nodeRedis of SETTINGS) {
          it(`queues, shares and posts notes on ${name} with ${JSON.stringify(nodeRedis)}`, async () => {
            const stores = await openStores(rig, { ...spec(), library, nodeRedis });
            const key = uniqueKey();
            await expectTurns(rig, stores);
            await expectSharing(rig, stores);
            await stores[0].waits!.post(key, 'id', '1 wanted');
            expect(await stores[1].waits!.read(key)).to.deep.equal({ id: '1 wanted' });
            await stores[0].waits!.remove(key, 'id');
            expect(await stores[1].waits!.read(key)).to.deep.equal({});
          });
        }
      }

      it('reads past the client-side cache', async () => {
        const nodeRedis = { options: { RESP: 3, clientSideCache: { ttl: 0 } } };
        const { given, locks } = await rig.openProxied({ ...redis.spec, library, nodeRedis });
        const key = uniqueKey();
        await ask(redis.servers[0], 'SET', `mutex:${key}`, 'another service');
        const client = given[0] as unknown as Record<'get' | 'hGetAll', (key: string) => Promise<unknown>>;
        const fillCache = () => Promise.all([client.get(`mutex:${key}`), client.hGetAll(`mutex-waits:${key}`)]);
        await fillCache();
        await ask(redis.servers[0], 'CONFIG', 'RESETSTAT');
        await fillCache();
        const reads = async () => String(await ask(redis.servers[0], 'INFO', 'commandstats')).match(/_h?get\w*(?=:)/g);
        expect(await reads()).to.equal(null);
        expect(await withLock({ key, waitMs: 0, onBusy: () => 'busy' }, () => 'ran')).to.equal('busy');
        await locks.waits!.read(key);
        expect(await reads()).to.have.members(['_get', '_hgetall']);
      });

      it('reports a client that is not connected, and works between connect() and close()', async () => {
        const expectOutage = async (client: never) => {
          const error = await failure(request(redisLocks(client), uniqueKey()).lease);
          expect(error.message).to.include('it is closed, or connect() was not called');
        };
        for (const client of everyKind(await freePort())) await expectOutage(client as never);
        for (const client of everyKind(slots.spec.ports[0]).slice(0, 2)) {
          const locks = redisLocks(client);
          await client.connect();
          await (await request(locks, uniqueKey()).lease).release();
          await client.close();
          await expectOutage(client as never);
        }
      });

      it('refuses a pool, the legacy wrapper, and one server given through two kinds of client', async () => {
        const socket = { host, port: await freePort() };
        const [client, , sentinel] = everyKind(socket.port);
        const pool = NODE_REDIS[library]().createClientPool({ socket });
        expect(() => redisLocks(pool)).to.throw(TypeError, /a pool of node-redis.*createClient\(\)/);
        expect(() => redisLocks(client.legacy())).to.throw(TypeError, /legacy\(\) wrapper.*client that it wraps/);
        const lease = await sentinel.acquire();
        expect(() => redisLocks(lease)).to.throw(TypeError, /lease of a Sentinel client.*createSentinel\(\)/);
        expect(() => redlock([client, new Redis({ ...socket, lazyConnect: true })])).to.throw(TypeError, 'same server');
      });

      it('has the id of an ioredis client that sees the same keys, and of no other', async () => {
        const { createClient, createCluster } = NODE_REDIS[library]();
        const node = { host, port: await freePort() };
        const url = `redis://user:secret@${host}:${node.port}`;
        const lazyConnect = true;
        // Version 5 ignores the option.
        const keyPrefix = library === 'node-redis' ? 'app:' : '';
        const [, , sentinel] = everyKind(node.port);
        const groups = [
          [new Redis(url, { lazyConnect }), createClient({ url }), createClient({ socket: node })],
          [new Redis(`${url}/2`, { lazyConnect }), createClient({ url: `${url}/2` })],
          [new Redis(url, { lazyConnect, db: 3, keyPrefix }), createClient({ url, database: 3, keyPrefix: 'app:' })],
          [new Cluster([node], { lazyConnect }), createCluster({ rootNodes: [{ url }] }), everyKind(node.port)[1]],
          [sentinel, sentinel.withTypeMapping({})],
          [everyKind(node.port)[2]],
        ];
        const ids = groups.map((clients) => [...new Set(clients.map((client) => redisLocks(client).id))]);
        expect(ids.flat()).to.have.length(groups.length);
        expect(new Set(ids.flat()).size).to.equal(groups.length);
        expect(ids.join()).not.to.include('secret');
      });
    });
  }

  it('refuses node-redis 4, and a keyPrefix that splits a lock or is not text', async () => {
    const socket = { host, port: await freePort() };
    const four = requirePinned('node-redis-5')('node-redis-4');
    for (const client of [four.createClient({ socket }), four.createCluster({ rootNodes: [{ socket }] })]) {
      expect(() => redisLocks(client)).to.throw(TypeError, /node-redis 4\. Upgrade/);
    }
    const { createClient, createCluster } = NODE_REDIS['node-redis']();
    expect(() => redisLocks(createCluster({ rootNodes: [{ socket }], keyPrefix: 'a{' }))).to.throw(TypeError, 'slots');
    expect(() => redisLocks(createClient({ socket, keyPrefix: Buffer.of(255) }))).to.throw(TypeError, 'not UTF-8');
  });
});
