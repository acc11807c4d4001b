import { once } from 'node:events';
import { expect } from 'chai';
import { current, LockLostError, withLockedTransaction } from 'locked-transactional';
import { startUnsharedServer, type Server } from '../../support/servers';
import {
  describeRaces,
  failureOf,
  increment,
  incrementIn,
  newCounter,
  SERVERS,
  until,
  untilWaitingAtGuard,
} from '../../support/race';

const LEVELS = ['READ UNCOMMITTED', 'READ COMMITTED', 'REPEATABLE READ', 'SERIALIZABLE'] as const;

describe('Redis flushed while a lock is held', () => {
  let server: Server;
  before(async function () {
    this.timeout(600_000);
    server = await startUnsharedServer('redis');
  });
  after(() => server?.stop());
  const scope = (guard: boolean) => ({ dialects: SERVERS, redis: true, options: () => ({ redis: server.url, guard }) });

  describeRaces('with the guard', scope(true), (stack, peer) => {
    for (const isolation of LEVELS) {
      it(`keeps the second holder out at ${isolation}, and then shows it the first one's work`, async () => {
        const key = await newCounter(stack);
        let second;
        await withLockedTransaction({ key, isolation }, async () => {
          const seen = (await stack.rows.read(key))!;
          await stack.redis!.flushall();
          second = incrementIn(peer, key, { isolation });
          await untilWaitingAtGuard(stack);
          await stack.rows.update(key, seen + 1);
        });
        expect(await second).to.equal(1);
        expect(await stack.rows.read(key)).to.equal(2);
      });
    }

    it('commits although a renewal has found the lease gone, and does not recreate it', async () => {
      const key = await newCounter(stack);
      const renewals = async () => /cmdstat_eval/.test(await stack.redis!.info('commandstats'));
      await withLockedTransaction({ key, leaseMs: 900 }, async () => {
        await stack.redis!.multi().flushall().config('RESETSTAT').exec();
        await until('a renewal has been tried', renewals);
        await increment(stack, key);
        expect(await stack.redis!.exists(`mutex:${key}`)).to.equal(0);
        expect(current()?.signal.aborted).to.equal(false);
      });
      expect(await stack.rows.read(key)).to.equal(1);
    });
  });

  describeRaces('control, with guard: false', scope(false), (stack, peer) => {
    it('loses an update before the next renewal', async () => {
      const key = await newCounter(stack);
      await withLockedTransaction({ key, leaseMs: 120_000 }, async () => {
        const seen = (await stack.rows.read(key))!;
        await stack.redis!.flushall();
        expect(await incrementIn(peer, key)).to.equal(0);
        await stack.rows.update(key, seen + 1);
      });
      expect(await stack.rows.read(key)).to.equal(1);
    });

    it('rolls back with LockLostError at the next renewal', async () => {
      const key = await newCounter(stack);
      const call = withLockedTransaction({ key, leaseMs: 900 }, async () => {
        const lost = once(current()!.signal, 'abort');
        await increment(stack, key);
        await stack.redis!.flushall();
        await lost;
      });
      expect(await failureOf(call)).to.be.instanceOf(LockLostError);
      expect(await stack.rows.read(key)).to.equal(0);
    });
  });
});
