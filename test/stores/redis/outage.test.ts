import { expect } from 'chai';
import { current, withLock, withLockedTransaction } from 'locked-transactional';
import { once } from 'node:events';
import { clientHas } from '../../support/node-redis';
import { ask, startSingle, until, useTopology } from '../../support/topologies';
import { underLoad } from './load';
import { failure, keysOf, mustNotRun, queued, SLACK_MS, useRig, within } from './rig';

const CLIENTS = {
  'a default client': {},
  'a client with no offline queue': { enableOfflineQueue: false },
  'a client that never gives up on a command': { maxRetriesPerRequest: null },
  'a client that pipelines': { enableAutoPipelining: true },
};

describe('Redis out of reach', () => {
  const redis = useTopology(startSingle);
  const rig = useRig();

  for (const [clientName, client] of Object.entries(CLIENTS).filter(([, each]) => clientHas(each))) {
    for (const fault of ['refuse', 'drop'] as const) {
      describe(`${fault === 'drop' ? 'bytes dropped' : 'connections refused'}, ${clientName}`, () => {
        const open = () => rig.openProxied({ ...redis.spec, client });

        it('fails a call at waitMs, and serves one whose waitMs covers the gap', async () => {
          const { proxy } = await open();
          const { key, increment, read } = await rig.counter();
          proxy[fault]();
          const patient = withLockedTransaction({ key: `${key}:other`, waitMs: 20_000 }, increment);
          const error = await within(700 + SLACK_MS, () =>
            failure(withLockedTransaction({ key, waitMs: 700 }, mustNotRun)),
          );
          expect(error).to.include({ name: 'LockUnavailableError', key });
          expect(error.cause).to.be.instanceOf(Error);
          proxy.restore();
          await patient;
          await withLockedTransaction(key, increment);
          expect(await read()).to.equal(2);
        });

        it('keeps the result when the release fails, and frees the key once Redis is back', async () => {
          const { proxy } = await open();
          const { key, increment, read } = await rig.counter();
          let returnedAt = 0;
          const result = await withLockedTransaction({ key, leaseMs: 60_000 }, async () => {
            await increment();
            proxy[fault]();
            returnedAt = performance.now();
            return 'done';
          });
          expect(performance.now() - returnedAt).to.be.below(1000 + SLACK_MS);
          expect([result, await read()]).to.deep.equal(['done', 1]);
          expect(await keysOf(redis.servers[0], key)).to.deep.equal([`mutex:${key}`]);
          proxy.restore();
          await until(async () => (await keysOf(redis.servers[0], key)).length === 0, 10_000);
        });
      });
    }
  }

  it('fails a call that was waiting as unavailable, not as busy', async () => {
    const { proxy } = await rig.openProxied(redis.spec);
    const { key } = await rig.counter();
    await rig.holdIn(await rig.peer(redis.spec), { key });
    const waiting = within(1500 + SLACK_MS, () =>
      failure(withLock({ key, waitMs: 1500, onBusy: () => 0 }, mustNotRun)),
    );
    await queued(redis.servers[0], key, 1);
    proxy.drop();
    expect((await waiting).name).to.equal('LockUnavailableError');
  });

  it('serves a call that was waiting when the key was released during the gap', async () => {
    const { proxy } = await rig.openProxied(redis.spec);
    const { key } = await rig.counter();
    const release = await rig.holdIn(await rig.peer(redis.spec), { key });
    const waiting = withLock({ key, waitMs: 20_000 }, () => ask(redis.servers[0], 'GET', `mutex:${key}`));
    await queued(redis.servers[0], key, 1);
    proxy.refuse();
    await release();
    await until(async () => (await keysOf(redis.servers[0], key)).length === 0);
    proxy.restore();
    expect(await waiting).to.include(`,${process.pid},`);
  });

  it('commits under the guard when renewals fail, and keeps out the process that has the lease by then', async () => {
    const { proxy } = await rig.openProxied(redis.spec);
    const { key, read } = await rig.counter();
    const peer = await rig.peer(redis.spec);
    let rival: Promise<unknown> | undefined;
    await withLockedTransaction({ key, leaseMs: 1000 }, async () => {
      const before = await read();
      proxy.drop();
      rival = peer.run(
        ({ withLockedTransaction, rows }, key) =>
          withLockedTransaction({ key, waitMs: 20_000 }, async () => rows.update(key, (await rows.read(key))! + 1)),
        key,
      );
      await until(async () => String(await ask(redis.servers[0], 'GET', `mutex:${key}`)).includes(`,${peer.pid},`));
      await rig.stack.rows.update(key, before + 1);
    });
    await rival;
    expect(await read()).to.equal(2);
  });

  it('keeps a lease through a gap that is shorter than it', async () => {
    const { proxy, clients } = await rig.openProxied(redis.spec);
    const { key } = await rig.counter();
    const left = async () => Number(await ask(redis.servers[0], 'PTTL', `mutex:${key}`));
    await withLock({ key, leaseMs: 3000 }, async () => {
      await proxy.once('up', /eval/i, 'cut-before');
      proxy.refuse();
      await until(() => clients[0].status === 'reconnecting');
      proxy.restore();
      await until(async () => (await left()) > 2300);
      expect(current()?.signal.aborted).to.equal(false);
    });
  });

  it('tells a holder with no guard when its lease runs out', async () => {
    const { proxy } = await rig.openProxied(redis.spec);
    const call = withLock({ key: (await rig.counter()).key, leaseMs: 600 }, async () => {
      proxy.drop();
      await within(700 + SLACK_MS, () => once(current()!.signal, 'abort'));
    });
    expect((await failure(call)).name).to.equal('LockLostError');
  });

  it('does not recreate a lease that has gone', async () => {
    rig.open(redis.spec);
    const { key } = await rig.counter();
    let found: string[] | undefined;
    const call = withLock({ key, leaseMs: 600 }, async () => {
      const lost = once(current()!.signal, 'abort');
      await ask(redis.servers[0], 'DEL', `mutex:${key}`);
      await lost;
      found = await keysOf(redis.servers[0], key);
    });
    expect((await failure(call)).name).to.equal('LockLostError');
    expect(found).to.deep.equal([]);
  });

  it("does not make the client resend the application's own command", async () => {
    const { proxy, clients } = await rig.openProxied(redis.spec);
    const { key } = await rig.counter();
    proxy.hold('down');
    const counted = clients[0].call('INCR', key);
    expect((await failure(withLock({ key, waitMs: 2200 }, mustNotRun))).name).to.equal('LockUnavailableError');
    proxy.restore();
    expect(await counted).to.equal(1);
  });

  it('loses nothing and fails no call through three restarts that wipe keys and scripts', () =>
    underLoad(rig, redis.spec, async (progress) => {
      for (let restart = 0; restart < 3; restart += 1) {
        await redis.servers[0].kill();
        await redis.servers[0].start();
        await progress();
      }
    }));

  it('loses nothing and fails no call when keys and scripts vanish under open connections', () =>
    underLoad(rig, redis.spec, async (progress) => {
      for (let flush = 0; flush < 3; flush += 1) {
        await ask(redis.servers[0], 'SCRIPT', 'FLUSH');
        await ask(redis.servers[0], 'FLUSHALL');
        await progress();
      }
    }));
});

describe('Redis out of reach, with no guard', () => {
  const redis = useTopology(startSingle);
  const rig = useRig({ guard: false });

  it('rolls back a transaction whose lease cannot be renewed', async () => {
    const { proxy } = await rig.openProxied(redis.spec);
    const { key, increment, read } = await rig.counter();
    const call = withLockedTransaction({ key, leaseMs: 600 }, async () => {
      await increment();
      proxy.refuse();
      await once(current()!.signal, 'abort');
    });
    expect((await failure(call)).name).to.equal('LockLostError');
    expect(await read()).to.equal(0);
  });
});
