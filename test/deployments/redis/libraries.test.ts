import { expect } from 'chai';
import { detach, semaphore, shared, withLock } from 'locked-transactional';
import { useRig } from '../../stores/redis/rig';
import { uniqueKey } from '../../support/stack';
import { LIBRARIES, startOneNodeClusters, startValkey, useTopology, type StoreSpec } from '../../support/topologies';
import { freePort } from '../../support/servers';
import { expectEveryFeature, expectTurns, openStores, request, takeTurns } from './features';

describe('other servers and clients', () => {
  const valkey = useTopology(startValkey);
  const cluster = useTopology(() => startOneNodeClusters(1));
  const rig = useRig();
  before(function () {
    this.timeout(600_000); // The first use installs them.
    for (const load of Object.values(LIBRARIES)) load();
  });

  const turnsOn = async (spec: StoreSpec) => expectTurns(rig, await openStores(rig, spec));

  for (const library of ['ioredis', 'ioredis 5.0.0', 'iovalkey'] as const) {
    it(`queues, renews and finds deadlocks on Valkey, with ${library}`, () =>
      expectEveryFeature(rig, { ...valkey.spec, library }));

    it(`takes turns in a redlock, in a Cluster and where slots are enforced, with ${library}`, async () => {
      const client = { keyPrefix: 'app:' };
      await turnsOn({ kind: 'redlock', ports: [...valkey.spec.ports, ...cluster.spec.ports], library, client });
      for (const kind of ['cluster', 'server'] as const) await turnsOn({ ...cluster.spec, kind, library, client });
    });
  }

  for (const kind of ['server', 'cluster', 'redlock'] as const) {
    for (const client of [{}, { keyPrefix: 'app:' }]) {
      it(`works on ioredis-mock: ${kind}, ${JSON.stringify(client)}`, async () => {
        // To the mock a port only names a set of keys.
        const ports = kind === 'redlock' ? [await freePort(), await freePort(), await freePort()] : [await freePort()];
        const [first, second] = await openStores(rig, { kind, ports, library: 'ioredis-mock', client }, 2);
        // Its TIME can go backwards, so there is no order between stores.
        expect(await takeTurns(rig, [first, second])).to.have.members([0, 1]);
        const keys = Array.from({ length: 10 }, () => uniqueKey());
        const all = await Promise.all([...keys, ...keys].map((key) => withLock({ key, fair: true }, () => key)));
        expect(all).to.deep.equal([...keys, ...keys]);
        const lease = await request(first, keys[0]).lease;
        const busy = (waitMs: number) => withLock({ key: keys[0], waitMs, onBusy: () => 'busy' }, () => 'ran');
        expect([await busy(0), await busy(150)]).to.deep.equal(['busy', 'busy']);
        await lease.release();
        expect([await lease.renew(), await busy(0)]).to.deep.equal([false, 'ran']);
        for (const key of [shared(keys[1]), semaphore(keys[1], 2)]) {
          const beside = () => detach(() => withLock({ key, waitMs: 0 }, () => 'beside'));
          expect(await withLock(key, beside)).to.equal('beside');
        }
        const sharer = await request(first, keys[0], { as: 'shared' }).lease;
        expect([await busy(0), await sharer.renew()]).to.deep.equal(['busy', true]);
        await sharer.release();
        expect(await busy(1000)).to.equal('ran');
        await first.waits!.post(keys[0], 'id', '1 wanted');
        expect(await second.waits!.read(keys[0])).to.deep.equal({ id: '1 wanted' });
      });
    }
  }

  it('works on an ioredis-mock that is made to look ready, and cannot be duplicated', async () => {
    const spec: StoreSpec = { kind: 'server', ports: [await freePort()], library: 'ioredis-mock' };
    const { locks, clients } = rig.open(spec);
    Object.assign(clients[0], { status: 'ready', duplicate: () => undefined });
    const keys = Array.from({ length: 10 }, () => uniqueKey());
    expect(await Promise.all(keys.map((key) => withLock(key, () => key)))).to.deep.equal(keys);
    expect(await takeTurns(rig, [rig.open(spec).locks, locks])).to.have.members([0, 1]);
  });
});
