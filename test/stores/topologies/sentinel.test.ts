import { expect } from 'chai';
import { withLock } from 'locked-transactional';
import { expectDeadlockFound, expectHandOver } from '../redis/between-processes';
import { underLoad } from '../redis/load';
import { useRig } from '../redis/rig';
import { ask, startSentinel, useTopology } from '../../support/topologies';
import { conformsOn } from './conformance';

describe('Sentinel', () => {
  describe('in good health', () => {
    const redis = useTopology(startSentinel);
    conformsOn('through Sentinel', () => redis.spec);

    describe('between processes', () => {
      const rig = useRig();

      it('hands over a key and finds a deadlock', async () => {
        rig.open(redis.spec);
        await withLock('warm', () => {});
        await expectHandOver(rig, redis.spec);
        await expectDeadlockFound(rig, redis.spec);
      });
    });
  });

  for (const signal of ['SIGKILL', 'SIGSTOP'] as const) {
    describe(`when the master gets ${signal}`, () => {
      const redis = useTopology(startSentinel);
      const rig = useRig();

      it('loses nothing and fails no call through the failover', async () => {
        const [master, replica] = redis.servers;
        const failOver = async (progress: () => Promise<void>) => {
          process.kill(master.pid, signal);
          await progress();
          expect(await ask(replica, 'INFO', 'replication')).to.include('role:master');
        };
        await underLoad(rig, redis.spec, failOver, { leaseMs: 3000 });
      });
    });
  }
});
