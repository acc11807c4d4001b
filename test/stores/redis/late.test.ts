import { expect } from 'chai';
import { withLock } from 'locked-transactional';
import { REDIS_CLIENT } from '../../support/node-redis';
import { uniqueKey } from '../../support/stack';
import { ask, startSingle, until, useTopology } from '../../support/topologies';
import { failure, keysOf, mustNotRun, queued, SLACK_MS, useRig, within } from './rig';

describe('Redis messages that are lost, late or repeated', () => {
  const redis = useTopology(startSingle);
  const rig = useRig();
  const lease = async (key: string) => String(await ask(redis.servers[0], 'GET', `mutex:${key}`));
  const gone = (key: string) => until(async () => (await keysOf(redis.servers[0], key)).length === 0, 5000);
  const subscribed = () => until(async () => String(await ask(redis.servers[0], 'PUBSUB', 'CHANNELS')) !== '');

  it('finds a grant whose message was lost', async () => {
    const { proxy } = await rig.openProxied(redis.spec);
    const key = uniqueKey();
    const release = await rig.holdIn(await rig.peer(redis.spec), { key });
    const waiting = withLock({ key, waitMs: 20_000 }, () => lease(key));
    await subscribed();
    const dropped = proxy.once('down', /message/, 'drop');
    await release();
    expect(await within(100 + SLACK_MS, () => waiting)).to.include(`,${process.pid},`);
    expect(await dropped).to.include('mutex-grant:');
  });

  for (const direction of ['up', 'down'] as const) {
    for (const fair of [false, true]) {
      const late = direction === 'up' ? 'request' : 'answer';
      it(`gives back a grant whose ${late} arrives after the call has timed out, fair: ${fair}`, async () => {
        const { proxy, clients } = await rig.openProxied(redis.spec);
        const key = uniqueKey();
        await ask(redis.servers[0], 'CONFIG', 'RESETSTAT');
        proxy.hold(direction);
        const error = await failure(withLock({ key, fair, waitMs: 100, leaseMs: 60_000 }, mustNotRun));
        expect(error.name).to.equal('LockUnavailableError');
        proxy.restore();
        await clients[0].call('PING');
        expect(await ask(redis.servers[0], 'INFO', 'commandstats')).to.include('cmdstat_set:');
        await gone(key);
      });
    }
  }

  it('leaves no lease when the answer to the SET of a call that cannot wait is lost', async () => {
    const { proxy } = await rig.openProxied(redis.spec);
    const key = uniqueKey();
    const answered = proxy.once('down', /OK/, 'hold');
    const call = failure(withLock({ key, waitMs: 0, leaseMs: 60_000 }, mustNotRun));
    await answered;
    proxy.refuse();
    expect((await call).name).to.equal('LockUnavailableError');
    expect(await lease(key)).to.include(`,${process.pid},`);
    proxy.restore();
    await gone(key);
  });

  // ioredis sends the SET again. node-redis fails it, so only a call that may wait looks again.
  for (const waitMs of REDIS_CLIENT === 'ioredis' ? [0, 5000] : [5000]) {
    it(`knows its own lease when the connection breaks after the SET, waitMs: ${waitMs}`, async () => {
      const { proxy } = await rig.openProxied({ ...redis.spec, client: { retryStrategy: () => 1 } });
      const key = uniqueKey();
      const cut = proxy.once('up', /NX/, 'cut-after');
      expect(await withLock({ key, waitMs, leaseMs: 60_000 }, () => lease(key))).to.include(`,${process.pid},`);
      await cut;
      await gone(key);
    });
  }

  for (const fair of [false, true]) {
    it(`does not run on a lease that ran out before its answer came, fair: ${fair}`, async () => {
      const { proxy } = await rig.openProxied({ ...redis.spec, options: { commandTimeoutMs: 20_000 } });
      const key = uniqueKey();
      const answered = proxy.once('down', /OK|@/, 'hold');
      const call = withLock({ key, fair, leaseMs: 500, waitMs: 20_000 }, () => lease(key));
      await answered;
      await until(async () => (await lease(key)) === 'null');
      await ask(redis.servers[0], 'SET', `mutex:${key}`, 'rival');
      proxy.restore();
      await Promise.race([queued(redis.servers[0], key, 1), call]);
      await ask(redis.servers[0], 'DEL', `mutex:${key}`);
      expect(await call).to.include(`,${process.pid},`);
    });
  }

  it('gives back a lease of its own that comes back after the release, as after a failover', async () => {
    rig.open(redis.spec);
    const key = uniqueKey();
    await ask(redis.servers[0], 'SET', `mutex:${key}`, await withLock(key, () => lease(key)), 'PX', 60_000);
    expect(await withLock(key, () => 'ran')).to.equal('ran');
  });
});
