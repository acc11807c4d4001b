import { expect } from 'chai';
import { withLockedTransaction, withTransaction } from 'locked-transactional';
import { usePeer, type PeerContext } from '../../support/peer';
import { describeStack, useStack } from '../../support/stack';
import { expectNothingLeft, expectWholePool, serverTargets, until } from '../../support/faults/inspect';
import { answerTo, barrier, errorOf, increment, localPeer, newCounter, stopwatch } from '../../support/faults/scene';

const POOL_SIZE = 3;

/**
 * Thirty callers, twenty of them inside a transaction. Those take the whole pool, and ask for the key only once
 * the ten others have, so the key's first holder finds no connection.
 */
async function crowd(context: PeerContext, key: string, name: string, fair: boolean) {
  const { withTransaction, withLockedTransaction, rows, pause, options } = context;
  const add = () => withLockedTransaction({ key, fair }, async () => rows.update(key, (await rows.read(key))! + 1));
  let inside = 0;
  let go!: () => void;
  const gate = new Promise<void>((resolve) => (go = resolve));
  let outermost: Promise<unknown>[] = [];
  const enter = async () => {
    if (++inside === options.poolSize) await pause(name).then(() => go());
    await gate;
    await add();
  };
  void gate.then(() => (outermost = Array.from({ length: 10 }, () => context.detach(add))));
  await Promise.all(Array.from({ length: 20 }, () => withTransaction(enter)));
  await Promise.all(outermost);
}

for (const target of serverTargets) {
  for (const redis of [false, true]) {
    describe(`the pool is jammed: ${describeStack({ ...target, redis })}`, () => {
      const stack = useStack({ ...target, redis, poolSize: POOL_SIZE, defaults: { waitMs: 10_000 } });
      const peer = usePeer(stack);

      for (const fair of [false, true]) {
        for (const processes of [1, 2]) {
          it(`finishes 30 ${fair ? 'fair ' : ''}callers in each of ${processes} processes on a pool of 3`, async () => {
            const key = await newCounter(stack);
            const sides = [localPeer(stack), peer].slice(0, processes);
            const crowds = sides.map((side) => side.run(crowd, key, key, fair));
            await Promise.all(sides.map((side) => side.reached(key)));
            for (const side of sides) side.resume(key);
            await Promise.all(crowds);
            expect(await stack.rows.read(key)).to.equal(30 * processes);
            await expectWholePool(stack);
            await expectNothingLeft(stack, key);
          });
        }
      }

      it('ends REQUIRES_NEW on an exhausted pool with an error that names the cause', async () => {
        const key = await newCounter(stack);
        const full = barrier();
        const answered = barrier();
        const errors: Error[] = [];
        let inside = 0;
        const inner = () => withTransaction({ propagation: 'REQUIRES_NEW', waitMs: 600 }, () => increment(stack, key));
        const outer = async () => {
          if (++inside === POOL_SIZE) full.open();
          await full.pass();
          const elapsedMs = stopwatch();
          if (errors.push(await errorOf(inner()).catch((error) => error)) === POOL_SIZE) answered.open();
          await answered.pass();
          expect(elapsedMs()).to.be.below(600 + 1000);
        };
        await Promise.all(Array.from({ length: POOL_SIZE }, () => withTransaction(outer)));
        for (const { name, message } of errors) {
          expect(name).to.equal('LockTimeoutError');
          expect(message).to.match(/REQUIRES_NEW.*pool is exhausted/);
        }
        expect(await stack.rows.read(key)).to.equal(0);
        await expectWholePool(stack);
      });

      it('gives the key back when no connection comes within waitMs', async () => {
        const key = await newCounter(stack);
        const busy = barrier();
        let inside = 0;
        const hogs = Array.from({ length: POOL_SIZE }, () => withTransaction(() => (inside++, busy.pass())));
        await until('the pool is empty', () => inside === POOL_SIZE);
        const answer = await answerTo(withLockedTransaction({ key, waitMs: 100 }, () => increment(stack, key)));
        busy.open();
        await Promise.all(hogs);
        expect(answer).to.equal('LockTimeoutError');
        await expectWholePool(stack);
        await expectNothingLeft(stack, key);
      });
    });
  }
}
