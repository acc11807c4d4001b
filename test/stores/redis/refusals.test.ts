import { expect } from 'chai';
import { withLock, withLockedTransaction } from 'locked-transactional';
import { freePort } from '../../support/servers';
import { ask, startSingle, until, useTopology } from '../../support/topologies';
import { failure, keysOf, mustNotRun, SLACK_MS, useRig, within } from './rig';

describe('a Redis that answers, but refuses', () => {
  const redis = useTopology(startSingle);
  const rig = useRig();
  const tell = (command: string, ...args: (string | number)[]) => ask(redis.servers[0], command, ...args);

  /** Each starts the refusal, and gives the function that ends it. */
  const REFUSALS: Record<string, () => Promise<() => Promise<unknown>>> = {
    async OOM() {
      await tell('CONFIG', 'SET', 'maxmemory', 1);
      return () => tell('CONFIG', 'SET', 'maxmemory', 0);
    },
    async READONLY() {
      await tell('REPLICAOF', '127.0.0.1', await freePort());
      return () => tell('REPLICAOF', 'NO', 'ONE');
    },
    async LOADING() {
      await tell('DEBUG', 'POPULATE', 3000, 'filler', 200);
      await tell('CONFIG', 'SET', 'key-load-delay', 700, 'loading-process-events-interval-bytes', 1024);
      const loaded = tell('DEBUG', 'RELOAD');
      await until(async () => String(await tell('INFO', 'persistence')).includes('\nloading:1'));
      return () => loaded;
    },
  };

  for (const [reply, refuse] of Object.entries(REFUSALS)) {
    it(`counts ${reply} as unreachable, and recovers`, async () => {
      const { events } = await rig.openProxied(redis.spec);
      const { key, increment, read } = await rig.counter();
      const end = await refuse();
      rig.afterTest(end);
      for (const fair of [false, true]) {
        const error = await within(200 + SLACK_MS, () => failure(withLock({ key, fair, waitMs: 200 }, mustNotRun)));
        expect(error.name).to.equal('LockUnavailableError');
        expect(String(error.cause)).to.include(reply);
      }
      await withLockedTransaction({ key, guardFallback: true }, increment);
      expect(events.map(({ type }) => type)).to.include('storeBypassed');
      const patient = withLockedTransaction({ key, waitMs: 30_000 }, increment);
      await end();
      await patient;
      expect(await read()).to.equal(2);
    });

    it(`keeps the result of a holder that meets ${reply}, and frees its key`, async () => {
      await rig.openProxied(redis.spec);
      const { key, increment, read } = await rig.counter();
      const end = await withLockedTransaction({ key, leaseMs: 60_000 }, () => increment().then(refuse));
      await end();
      expect(await read()).to.equal(1);
      await until(async () => (await keysOf(redis.servers[0], key)).length === 0, 5000);
    });
  }
});
