import { expect } from 'chai';
import { shared, withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import { PostgresControl } from '../../../src/sql/postgres';
import { answerTo } from '../../support/faults/scene';
import { Barrier, describeRaces, increment, newCounter, SERVERS, throughProxy } from '../../support/race';
import { uniqueKey } from '../../support/stack';
import { NEW, Scene } from './support/scene';

describeRaces('an exclusive guard that a child keeps', { dialects: ['postgres'], redis: false }, (stack, peer) => {
  const scene = new Scene(stack, peer);

  it('stays exclusive after a sharer in its transaction has looked for a deadlock', async () => {
    const [key, other, busy] = [uniqueKey('a'), uniqueKey('b'), uniqueKey('c')];
    const release = await scene.holdInPeer(busy);
    const [probed, running] = [new Barrier(), scene.barrier()];
    const { probe } = PostgresControl.prototype;
    scene.afterTest(() => (PostgresControl.prototype.probe = probe));
    PostgresControl.prototype.probe = function (request) {
      return probe.call(this, request).finally(() => void probed.pass());
    };
    let child!: Promise<unknown>;
    await withLockedTransaction([key, other], async () => {
      const waits = [withLock([key, busy], () => {}), withLock(shared(key), () => {})];
      await Promise.all([...waits, probed.reached.then(release)]);
      child = withTransaction(NEW, running.pass);
    });
    await running.reached;
    const rival = await peer.run(
      ({ withLockedTransaction, shared }, key) =>
        withLockedTransaction({ key: shared(key), waitMs: 0, onBusy: () => 'kept out' }, () => 'let in'),
      key,
    );
    running.open();
    await child;
    expect(rival).to.equal('kept out');
  });
});

describeRaces('a statement of a guarded job', { dialects: SERVERS, redis: false }, (stack) => {
  it('tells the caller that the outcome of its COMMIT is unknown', () =>
    throughProxy(stack, async (proxied, proxy) => {
      const key = await newCounter(proxied);
      const answer = await answerTo(
        withLock({ key, guard: true }, async () => {
          await proxied.rows.read(key);
          void proxy.once('up', /\bCOMMIT(\0|$| AND CHAIN)/, 'cut-after');
          await proxied.rows.update(key, 1);
        }),
      );
      const stored = await withLockedTransaction(key, () => increment(proxied, key));
      expect([answer, stored]).to.deep.equal(['CommitUnknownError', 1]);
    }));
});
