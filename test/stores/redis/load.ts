import { expect } from 'chai';
import type { LockSettings } from 'locked-transactional';
import type { PeerContext } from '../../support/peer';
import { until, type StoreSpec } from '../../support/topologies';
import type { Rig } from './rig';

async function work({ withLockedTransaction, rows, pause }: PeerContext, key: string, settings: LockSettings) {
  let running = true;
  const outcome = { stored: 0, errors: [] as string[] };
  const increment = async () => rows.update(key, (await rows.read(key))! + 1);
  const workers = Array.from({ length: 4 }, async () => {
    while (running) {
      await withLockedTransaction({ key, waitMs: 40_000, ...settings }, increment).then(
        () => (outcome.stored += 1),
        (error) => outcome.errors.push(String(error)),
      );
    }
  });
  await pause('loaded');
  running = false;
  await Promise.all(workers);
  return outcome;
}

/** Two processes, one of them `fair`, add to a counter during `faults`. Every call must succeed and be stored. */
export async function underLoad(
  rig: Rig,
  spec: StoreSpec,
  faults: (progress: () => Promise<void>) => Promise<void>,
  { key: chosen, ...settings }: LockSettings & { key?: string } = {},
) {
  const { key, read } = await rig.counter(chosen);
  const peers = [await rig.peer(spec), await rig.peer(spec)];
  const runs = peers.map((peer, index) => peer.run(work, key, { fair: index === 1, ...settings }));
  await Promise.all(peers.map((peer) => peer.reached('loaded')));
  const progress = async () => {
    const before = await read();
    await until(async () => (await read()) >= before + 30, 40_000);
  };
  try {
    await progress();
    await faults(progress);
    await progress();
  } finally {
    for (const peer of peers) peer.resume('loaded');
  }
  const outcomes = await Promise.all(runs);
  expect(outcomes.flatMap(({ errors }) => errors)).to.deep.equal([]);
  expect(await read()).to.equal(outcomes[0].stored + outcomes[1].stored);
  for (const { stored } of outcomes) expect(stored).to.be.above(4);
}
