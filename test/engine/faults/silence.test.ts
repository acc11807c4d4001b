// The network stops carrying a connection's bytes, and nobody closes it.
import { once } from 'node:events';
import { expect } from 'chai';
import { detach, withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import { answerTo } from '../../support/faults/scene';
import { sessionSql } from '../../support/faults/sessions';
import { startProxy } from '../../support/proxy';
import { Barrier, describeRaces, increment, incrementIn, newCounter, SERVERS, throughProxy } from '../../support/race';
import { openStack, uniqueKey } from '../../support/stack';
import { dataSourceOf } from '../invariant/support/own-connection';
import { LEASE_MS, NEW, prepareSale } from '../invariant/support/scene';

describeRaces('a silent connection', { dialects: SERVERS, redis: true }, (direct, peer) => {
  const WORK = {
    'a statement': (work: () => Promise<unknown>) => work(),
    'a transaction': (work: () => Promise<unknown>) => withTransaction(work),
  };
  for (const [next, run] of Object.entries(WORK)) {
    it(`frees the key of a guarded job that goes on with ${next}`, () =>
      throughProxy(direct, async (stack, proxy) => {
        const key = await newCounter(stack);
        let inner!: Promise<string>;
        const job = withLock({ key, guard: true, leaseMs: LEASE_MS }, () => {
          proxy.holdPresent();
          return (inner = answerTo(run(() => increment(stack, key))));
        });
        expect([await answerTo(job), await inner]).to.deep.equal(['LockLostError', 'LockLostError']);
        expect(await incrementIn(peer, key)).to.equal(0);
      }));

    it(`tells ${next} of a guarded job that the key is lost, if the connection turns out to be closed`, () =>
      throughProxy(direct, async (stack, proxy) => {
        const key = await newCounter(stack);
        let inner!: Promise<string>;
        const job = withLock({ key, guard: true }, () => {
          void proxy.once('up', /START TRANSACTION|AND CHAIN/, 'cut-before');
          return (inner = answerTo(run(() => increment(stack, key))));
        });
        expect([await answerTo(job), await inner]).to.deep.equal(['LockLostError', 'LockLostError']);
      }));
  }

  it('does not keep close() waiting for a savepoint', () =>
    throughProxy(direct, async (stack, proxy) => {
      const nested = () => withTransaction({ propagation: 'NESTED' }, () => proxy.holdPresent());
      const call = withLockedTransaction({ key: await newCounter(stack), leaseMs: LEASE_MS }, nested);
      expect(await answerTo(call)).to.equal('LockLostError');
      proxy.restore();
      await stack.handle.close();
    }));
});

describeRaces(
  'a silent connection with a cursor',
  { dialects: ['postgres'], orm: 'typeorm', redis: false },
  (direct, peer) => {
    const ROWS = 'SELECT generate_series(1, 1000)';

    it('ends the call whose reader waits for rows', () =>
      throughProxy(direct, async (stack, proxy) => {
        const call = withLockedTransaction({ key: await newCounter(stack), leaseMs: LEASE_MS }, async () => {
          proxy.holdPresent();
          await (await dataSourceOf(stack).manager.queryRunner!.stream(ROWS)).toArray();
        });
        expect(await answerTo(call)).to.equal('LockLostError');
      }));

    it('does not hide the end of its session from a later child', () =>
      throughProxy(direct, async (stack, proxy) => {
        const key = await newCounter(stack);
        const sql = sessionSql('postgres');
        const barrier = new Barrier();
        let child!: Promise<string>;
        const parent = withLockedTransaction({ key, leaseMs: LEASE_MS }, async () => {
          const sell = await prepareSale(stack, key);
          const [{ id }] = await stack.query(sql.own);
          const rows = await dataSourceOf(stack).manager.queryRunner!.stream(ROWS);
          await once(
            rows.on('error', () => {}),
            'readable',
          );
          proxy.holdPresent();
          void detach(() => direct.query(sql.kill(id)));
          await (child = answerTo(barrier.pass().then(() => withTransaction(NEW, sell))));
        });
        expect(await answerTo(parent)).to.equal('LockLostError');
        await incrementIn(peer, key);
        proxy.restore();
        barrier.open();
        expect([await child, await stack.rows.read(key)]).to.deep.equal(['LockLostError', 1]);
      }));
  },
);

describeRaces('a silent connection with a query_timeout', { dialects: ['postgres'], redis: false }, (direct) => {
  it('ends a guarded job that sends nothing', async () => {
    const proxy = await startProxy(direct.options.url!);
    const stack = await openStack({ ...direct.options, url: `${proxy.url}?query_timeout=${LEASE_MS}` });
    const barrier = new Barrier();
    const job = withLock(
      { key: uniqueKey(), guard: true, leaseMs: 3 * LEASE_MS },
      () => (proxy.holdPresent(), barrier.pass()),
    );
    const answer = await answerTo(job);
    barrier.open();
    proxy.restore();
    await stack.close().finally(() => proxy.close());
    expect(answer).to.equal('LockLostError');
  });
});
