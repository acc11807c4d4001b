import { hostname } from 'node:os';
import { expect } from 'chai';
import { LockTimeoutError, withLockedTransaction } from 'locked-transactional';
import { holdKey } from 'locked-transactional/testing';
import { usePeer } from '../support/peer';
import { uniqueKey, useStack } from '../support/stack';

const WAIT_MS = 600;

async function timeoutOn(key: string, stage: string): Promise<LockTimeoutError> {
  const error = await withLockedTransaction({ key, waitMs: WAIT_MS }, () => {}).catch((thrown) => thrown);
  expect(error).to.be.instanceOf(LockTimeoutError).and.include({ key });
  const [[longest]] = Object.entries<number>(error.waited).sort((a, b) => b[1] - a[1]);
  expect(longest).to.equal(stage);
  expect(error.message).to.match(new RegExp(`${stage} \\d+ ms`));
  return error;
}

async function heldBy(peer, key: string, test: () => Promise<void>) {
  const holding = peer.run(
    ({ withLockedTransaction, pause }, key) =>
      withLockedTransaction(key, function restock() {
        return pause('held');
      }),
    key,
  );
  await peer.reached('held');
  await test().finally(() => peer.resume('held'));
  await holding;
}

describe('who holds a key, with Redis', () => {
  const stack = useStack({ orm: 'typeorm', dialect: 'postgres', redis: true, poolSize: 1 });
  const peer = usePeer(stack);

  it('names a holder in this process, and lists it with its waiters', async () => {
    const key = uniqueKey();
    const held = await holdKey(key);
    const timingOut = timeoutOn(key, 'queue');
    const listed = stack.handle.locks();
    const { holder } = await timingOut.finally(held.release);
    expect(holder).to.include({ host: hostname(), pid: process.pid, method: 'holdKey' });
    expect(holder.heldMs).to.be.at.least(WAIT_MS);
    expect(listed).to.have.length(1);
    expect(listed[0]).to.nested.include({ key, waiting: 1, 'holder.method': 'holdKey' });
    expect(stack.handle.locks()).to.deep.equal([]);
  });

  it('names a holder in another process', async () => {
    const key = uniqueKey();
    await heldBy(peer, key, async () => {
      const timingOut = timeoutOn(key, 'lease');
      expect(stack.handle.locks()).to.deep.equal([{ key, holder: undefined, waiting: 1 }]);
      const { holder, message } = await timingOut;
      expect(holder).to.include({ host: hostname(), pid: peer.pid, method: 'restock' });
      expect(holder.heldMs, 'as of the timeout').to.be.at.least(WAIT_MS * 0.9);
      expect(message).to.include(`"restock" in process ${peer.pid}`);
    });
  });

  it('blames the pool when the key is free', async () => {
    const held = await holdKey(uniqueKey());
    const { holder, message } = await timeoutOn(uniqueKey(), 'connection').finally(held.release);
    expect(holder).to.equal(undefined);
    expect(message).to.include('Enlarge the pool');
  });
});

describe('who holds a key, without Redis', () => {
  const stack = useStack({ orm: 'typeorm', dialect: 'postgres' });
  const peer = usePeer(stack);

  it('blames the guard, and guesses no holder', async () => {
    const key = uniqueKey();
    await heldBy(peer, key, async () => expect((await timeoutOn(key, 'guard')).holder).to.equal(undefined));
  });
});
