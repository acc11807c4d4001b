import { expect } from 'chai';
import { withLock } from 'locked-transactional';
import { uniqueKey } from '../../support/stack';
import { until, type StoreSpec } from '../../support/topologies';
import { failure, mustNotRun, within, type Rig } from './rig';

/** Busy, hand-over and renewal, between this process and another. */
export async function expectHandOver(rig: Rig, spec: StoreSpec, key = uniqueKey()) {
  const peer = await rig.peer(spec);
  const release = await rig.holdIn(peer, { key });
  for (const waitMs of [0, 50]) {
    const error = await failure(withLock({ key, waitMs }, mustNotRun));
    expect([error.name, error.holder?.pid]).to.deep.equal(['LockTimeoutError', peer.pid]);
  }
  const waiting = withLock({ key, fair: true, waitMs: 10_000 }, async () => {
    // Past the short time for which a lease is handed over.
    const askedAt = performance.now();
    await until(async () => {
      const ran = peer.run(({ withLock }, key) => withLock({ key, waitMs: 100, onBusy: () => false }, () => true), key);
      expect(await ran).to.equal(false);
      return performance.now() - askedAt > 800;
    });
  });
  await release();
  await waiting;
}

/** Plain locks that cross between this process and another, which only the notes in the store can show. */
export async function expectDeadlockFound(rig: Rig, spec: StoreSpec) {
  const [x, y] = [uniqueKey('x'), uniqueKey('y')];
  const peer = await rig.peer(spec);
  const theirs = peer.run(
    ({ withLock, pause }, x, y) =>
      withLock(y, () => pause('crossing').then(() => withLock({ key: x, waitMs: 10_000 }, () => {}))),
    x,
    y,
  );
  await peer.reached('crossing');
  const ours = withLock(x, () => (peer.resume('crossing'), withLock({ key: y, waitMs: 10_000 }, () => {})));
  const outcomes = await within(2000, () => Promise.allSettled([ours, theirs]));
  const errors = outcomes.flatMap((outcome) => (outcome.status === 'rejected' ? [outcome.reason.name] : []));
  expect(errors).to.deep.equal(['DeadlockError']);
}
