import { expect } from 'chai';
import { StaleSnapshotError, withLockedTransaction, withTransaction, type Isolation } from 'locked-transactional';
import type { Peer, PeerContext } from '../../support/peer';
import type { Stack } from '../../support/stack';
import {
  failureOf,
  increment,
  incrementIn,
  isBusyFor,
  newCounter,
  refuse,
  untilWaitingAtGuard,
} from '../../support/race';

async function holdAndIncrement({ withLockedTransaction, rows, pause }: PeerContext, key: string) {
  await withLockedTransaction(key, async () => {
    await rows.update(key, (await rows.read(key))! + 1);
    await pause('written');
  });
}

/** For a stack without Redis, so that waiters reach the database. With no `isolation` the level is its default. */
export function snapshotCases(stack: Stack, peer: Peer, isolation?: Isolation): void {
  /** Starts the call while the other process has the key and has written under it. */
  async function behindWriter<T>(key: string, call: () => Promise<T>): Promise<T> {
    const writer = peer.run(holdAndIncrement, key);
    await peer.reached('written');
    const waiting = untilWaitingAtGuard(stack).finally(() => peer.resume('written'));
    return (await Promise.all([call(), waiting, writer]))[0];
  }

  it('begins its snapshot after the wait for the key', async () => {
    const key = await newCounter(stack);
    const call = () => withLockedTransaction({ key, isolation }, () => increment(stack, key));
    expect(await behindWriter(key, call)).to.equal(1);
  });

  it('reads fresh data under a lock that is the first thing in a transaction', async () => {
    const key = await newCounter(stack);
    const call = () =>
      withTransaction({ isolation }, async () => {
        const seen = await withLockedTransaction(key, () => increment(stack, key));
        return [seen, await isBusyFor(peer, key)];
      });
    expect(await behindWriter(key, call)).to.deep.equal([1, true]);
    expect(await isBusyFor(peer, key)).to.equal(false);
  });

  it('refuses a lock that comes after a read, and leaves the key free', async () => {
    const [key, other] = [await newCounter(stack), await newCounter(stack)];
    await withTransaction({ isolation }, async () => {
      await stack.rows.read(other);
      expect(await incrementIn(peer, key)).to.equal(0);
      const error = await failureOf(withLockedTransaction(key, refuse));
      expect(error).to.be.instanceOf(StaleSnapshotError).and.include({ key });
      expect(await isBusyFor(peer, key)).to.equal(false);
    });
  });

  it('re-enters a key after a read, and takes a new one with allowStaleSnapshot', async () => {
    const [key, late] = [await newCounter(stack), await newCounter(stack)];
    await withLockedTransaction({ key, isolation }, async () => {
      await increment(stack, key);
      expect(await withLockedTransaction(key, () => increment(stack, key))).to.equal(1);
      await withLockedTransaction({ key: late, allowStaleSnapshot: true }, () => increment(stack, late));
      expect([await isBusyFor(peer, key), await isBusyFor(peer, late)]).to.deep.equal([true, true]);
    });
  });
}
