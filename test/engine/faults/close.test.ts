import { expect } from 'chai';
import { withLockedTransaction } from 'locked-transactional';
import { startPeer, type Peer, type PeerContext } from '../../support/peer';
import { describeStack, useStack } from '../../support/stack';
import { expectNothingLeft, serverTargets } from '../../support/faults/inspect';
import { barrier, newCounter } from '../../support/faults/scene';

/** Closes under a holder, which then makes a nested call, and under a call that would wait for ever. */
async function closeUnderLoad(context: PeerContext, key: string, takenKey: string) {
  const { withLockedTransaction, withLock, handle, rows } = context;
  const log: string[] = [];
  const note = (who: string, call: Promise<unknown>) =>
    call.then(
      () => log.push(`${who}: done`),
      (error: Error) => log.push(`${who}: ${error.name}`),
    );
  let entered!: () => void;
  const inside = new Promise<void>((resolve) => (entered = resolve));
  const waiter = note(
    'waiter',
    withLockedTransaction({ key: takenKey, waitMs: Infinity }, () => {}),
  );
  const hold = async () => {
    entered();
    await waiter;
    await withLock(`${key}:inner`, () => rows.update(key, 1));
    log.push('holder has written');
  };
  const holder = withLockedTransaction(key, hold);
  await inside;
  const closed = note('close', handle.close());
  await note(
    'newcomer',
    withLockedTransaction(`${key}:other`, () => {}),
  );
  await closed;
  const storedAtClose = await rows.read(key);
  await holder;
  return { log, storedAtClose };
}

for (const target of serverTargets) {
  for (const redis of [false, true]) {
    describe(`close(): ${describeStack({ ...target, redis })}`, () => {
      const stack = useStack({ ...target, redis, defaults: { leaseMs: 120_000 } });
      let peer: Peer | undefined;
      after(() => peer?.kill());

      it('refuses new calls, ends waits, lets holders finish, and leaves the process free to exit', async () => {
        peer = await startPeer(stack.options);
        const [key, takenKey] = [await newCounter(stack), await newCounter(stack)];
        const taken = barrier();
        const holder = withLockedTransaction(takenKey, taken.pass);
        await taken.reached;
        const { log, storedAtClose } = await peer.run(closeUnderLoad, key, takenKey).finally(taken.open);
        await holder;
        expect(log).to.deep.equal([
          'newcomer: LockUnavailableError',
          'waiter: LockUnavailableError',
          'holder has written',
          'close: done',
        ]);
        expect(storedAtClose).to.equal(1);
        await peer.close(); // With so long a lease, a timer that is left over would make this fail.
        await expectNothingLeft(stack, key);
        await expectNothingLeft(stack, takenKey);
      });
    });
  }
}
