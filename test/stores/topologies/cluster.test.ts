import { expect } from 'chai';
import { withLock, withLockedTransaction } from 'locked-transactional';
import { expectDeadlockFound, expectHandOver } from '../redis/between-processes';
import { expectFallback, TIMEOUT } from '../redis/fallback-cases';
import { underLoad } from '../redis/load';
import { keysOf, useRig } from '../redis/rig';
import { clientHas } from '../../support/node-redis';
import { uniqueKey } from '../../support/stack';
import { ask, startCluster, until, useTopology, type Topology } from '../../support/topologies';
import { conformsOn } from './conformance';

const BRACES = ['{a}', '{a}{b}', '{}', '{}{a}', '{}a}', '{{a}}', '}{', '{', '}', '{在庫}'];
const CLIENTS = [{}, { keyPrefix: 'app:' }, { keyPrefix: '{app}:' }].filter(clientHas);

/** A new key whose lease lives on the first, second or third master. */
async function keyOn({ servers }: Topology, master: number): Promise<string> {
  for (;;) {
    const key = uniqueKey();
    const slot = Number(await ask(servers[2], 'CLUSTER', 'KEYSLOT', `mutex:${key}`));
    if ([5461, 10923, 16384].findIndex((bound) => slot < bound) === master) return key;
  }
}

describe('Cluster', () => {
  const redis = useTopology(startCluster);

  for (const client of CLIENTS)
    conformsOn(`in a Cluster, ${JSON.stringify(client)}`, () => ({ ...redis.spec, client }));

  describe('keys', () => {
    const rig = useRig();

    for (const client of [...CLIENTS, { enableAutoPipelining: true, lazyConnect: true }].filter(clientHas)) {
      it(`hands over a key and finds a deadlock with ${JSON.stringify(client)}`, async () => {
        const spec = { ...redis.spec, client };
        rig.open(spec);
        await withLock('warm', () => {});
        await expectHandOver(rig, spec, uniqueKey('{a}'));
        await expectDeadlockFound(rig, spec);
      });
    }

    for (const client of CLIENTS) {
      it(`queues for keys with any braces, with ${JSON.stringify(client)}`, async () => {
        rig.open({ ...redis.spec, client });
        const keys = BRACES.map((braces) => uniqueKey(braces));
        expect(await withLock({ key: keys, fair: true }, () => 'ran')).to.equal('ran');
      });
    }

    it('takes keys on all three masters in one call', async () => {
      rig.open(redis.spec);
      const keys = await Promise.all([0, 1, 2].map((master) => keyOn(redis, master)));
      const leases = () => Promise.all(keys.map((key, master) => keysOf(redis.servers[master], key)));
      expect(await withLockedTransaction(keys, leases)).to.deep.equal(keys.map((key) => [`mutex:${key}`]));
      expect(await leases()).to.deep.equal([[], [], []]);
    });
  });
});

for (const signal of ['SIGKILL', 'SIGSTOP'] as const) {
  describe(`Cluster, when a master gets ${signal}`, () => {
    const redis = useTopology(() => startCluster({ replica: true }));
    const rig = useRig();

    it('loses nothing and fails no call through the failover', async () => {
      const [master, , , replica] = redis.servers;
      const failOver = async (progress: () => Promise<void>) => {
        process.kill(master.pid, signal);
        await progress();
        expect(await ask(replica, 'INFO', 'replication')).to.include('role:master');
      };
      await underLoad(rig, redis.spec, failOver, { key: await keyOn(redis, 0), leaseMs: 3000 });
    });
  });

  describe(`Cluster, when a master with no replica gets ${signal}`, () => {
    const redis = useTopology(startCluster);
    const rig = useRig();

    it('falls back on the guard for its keys alone, without a timeout for each call', async () => {
      const store = rig.open({ ...redis.spec, options: TIMEOUT });
      const [master] = redis.servers;
      const [counter, elsewhere] = [await rig.counter(await keyOn(redis, 0)), await keyOn(redis, 1)];
      await until(() => store.clients[0].status === 'ready');
      await (signal === 'SIGKILL' ? master.kill() : process.kill(master.pid, signal));
      await expectFallback(counter, store, async () => {
        expect(await withLock({ key: elsewhere, waitMs: 0 }, () => 'ran')).to.equal('ran');
        await (signal === 'SIGKILL' ? master.start() : process.kill(master.pid, 'SIGCONT'));
      });
    });
  });
}
