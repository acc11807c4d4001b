import { expect } from 'chai';
import { withLockedTransaction } from 'locked-transactional';
import { until, type openStore } from '../../support/topologies';
import { median, type Rig } from './rig';

/** Long, so that one timeout cannot be mistaken for a slow machine. */
export const TIMEOUT = { commandTimeoutMs: 1500 };
export const SHORTEST_CLIENT_TIMEOUT_MS = 300;

/**
 * At most one of 21 calls waits out a timeout. It need not be the first, which fails at once if the client is between
 * two attempts to connect: a later call may then meet an attempt. The store is used again once it is back.
 */
export async function expectFallback(
  { key, increment, read }: Awaited<ReturnType<Rig['counter']>>,
  { events }: Pick<ReturnType<typeof openStore>, 'events'>,
  repair: () => unknown,
) {
  /** Gives the time until the method started. */
  const call = (fair = false) => {
    const calledAt = performance.now();
    return withLockedTransaction({ key, fair, guardFallback: true }, async () => {
      const waitedMs = performance.now() - calledAt;
      await increment();
      return waitedMs;
    });
  };
  const bypasses = () => events.filter(({ type }) => type === 'storeBypassed');
  const waits: number[] = [];
  while (waits.length < 21) waits.push(await call(waits.length % 2 === 1));
  expect(waits.filter((ms) => ms >= TIMEOUT.commandTimeoutMs)).to.have.length.at.most(1);
  expect(median(waits)).to.be.below(SHORTEST_CLIENT_TIMEOUT_MS);
  expect(await read()).to.equal(21);
  expect(bypasses()).to.have.length(21);
  expect(bypasses()[0])
    .to.deep.include({ keys: [key] })
    .and.have.property('error')
    .instanceOf(Error);
  await repair();
  await until(async () => {
    const before = bypasses().length;
    await call();
    return bypasses().length === before;
  });
}
