import { expect } from 'chai';
import { withLock, withLockedTransaction } from 'locked-transactional';
import { clientHas } from '../../support/node-redis';
import { uniqueKey } from '../../support/stack';
import { ask, startSingle, useTopology } from '../../support/topologies';
import { expectFallback, SHORTEST_CLIENT_TIMEOUT_MS, TIMEOUT } from './fallback-cases';
import { underLoad } from './load';
import { failure, median, mustNotRun, useRig } from './rig';

describe('guardFallback', () => {
  const redis = useTopology(startSingle);
  const rig = useRig();

  for (const [fault, client] of [
    ['refuse', {}],
    ['drop', {}],
    ['drop', { commandTimeout: SHORTEST_CLIENT_TIMEOUT_MS }],
    ['drop', { maxRetriesPerRequest: 0 }],
    ['drop', { autoResendUnfulfilledCommands: false }],
  ] as const) {
    if (!clientHas(client)) continue;
    it(`waits out one timeout at most: ${fault}, client ${JSON.stringify(client)}`, async () => {
      const store = await rig.openProxied({ ...redis.spec, client, options: TIMEOUT });
      store.proxy[fault]();
      await expectFallback(await rig.counter(), store, store.proxy.restore);
    });
  }

  it('does not make each of a line of fair calls wait for the next poll', async () => {
    const { proxy } = await rig.openProxied(redis.spec);
    proxy.refuse();
    const options = { key: uniqueKey(), fair: true, guardFallback: true, waitMs: 30_000 };
    const calls = Array.from({ length: 40 }, () => withLockedTransaction(options, () => performance.now()));
    const starts = await Promise.all(calls);
    expect(median(starts.slice(1).map((start, index) => start - starts[index]))).to.be.below(90);
  });

  it('does not apply to a lock with no transaction, which has no guard', async () => {
    const { proxy } = await rig.openProxied(redis.spec);
    proxy.refuse();
    const error = await failure(withLock({ key: 'plain', guardFallback: true, waitMs: 200 }, mustNotRun));
    expect(error.name).to.equal('LockUnavailableError');
  });

  it('does not pass a lease that is merely taken', async () => {
    rig.open(redis.spec);
    const { key } = await rig.counter();
    await ask(redis.servers[0], 'SET', `mutex:${key}`, 'another service');
    const error = await failure(withLockedTransaction({ key, guardFallback: true, waitMs: 200 }, mustNotRun));
    expect(error.name).to.equal('LockTimeoutError');
  });

  it('loses nothing between processes while Redis is frozen, and while it is down', () => {
    const [server] = redis.servers;
    const faults = async (progress: () => Promise<void>) => {
      process.kill(server.pid, 'SIGSTOP');
      await progress();
      await server.kill();
      await progress();
      await server.start();
    };
    return underLoad(rig, redis.spec, faults, { guardFallback: true });
  });
});

describe('guardFallback with guard: false', () => {
  const redis = useTopology(startSingle);
  const rig = useRig({ guard: false });

  it('has nothing to fall back on', async () => {
    const { proxy } = await rig.openProxied(redis.spec);
    proxy.refuse();
    const error = await failure(withLockedTransaction({ key: 'bare', guardFallback: true, waitMs: 200 }, mustNotRun));
    expect(error.name).to.equal('LockUnavailableError');
  });
});
