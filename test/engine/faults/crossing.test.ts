import { expect } from 'chai';
import { current, detach, withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import { usePeer, type PeerContext } from '../../support/peer';
import { describeStack, useStack } from '../../support/stack';
import { expectNothingLeft, serverTargets, until } from '../../support/faults/inspect';
import { answerTo, barrier, errorOf, increment, localPeer, newCounter, stopwatch } from '../../support/faults/scene';

const FOUND_WITHIN_MS = 2000;

type Style = 'withLockedTransaction' | 'withLock';

/** Takes one key, then at the barrier the other, and increments both. `queued` callers meanwhile want the other. */
async function cross(context: PeerContext, style: Style, first: string, second: string, queued: number, retry = false) {
  const { rows, pause, detach } = context;
  const add = async (key: string) => rows.update(key, (await rows.read(key))! + 1);
  const others: Promise<unknown>[] = [];
  const queueUp = () => {
    for (const key of [first, second]) {
      for (let n = 0; n < queued; n++)
        others.push(detach(() => context[style](key, () => add(key))).then(() => undefined, String));
    }
  };
  let started: Promise<void> | undefined;
  const outcome = await context[style]({ key: first, ...(retry && { retry }) }, async () => {
    await (started ??= pause(`${first} held`).then(queueUp));
    await context[style](second, () => add(first).then(() => add(second)));
  }).catch(({ name, message }: Error) => ({ name, message }));
  const endedAt = Date.now();
  return { error: outcome ?? undefined, endedAt, bystanders: (await Promise.all(others)).filter(Boolean) };
}

for (const target of serverTargets) {
  for (const redis of [false, true]) {
    describe(`locks cross: ${describeStack({ ...target, redis })}`, () => {
      const stack = useStack({ ...target, redis, defaults: { waitMs: 8000, isolation: 'READ COMMITTED' } });
      const peer = usePeer(stack);

      async function play(processes: number, style: Style, queued: number, retry = false) {
        const [x, y] = [await newCounter(stack, 'x'), await newCounter(stack, 'y')];
        const [one, other] = [localPeer(stack), processes === 1 ? localPeer(stack) : peer];
        const calls = [one.run(cross, style, x, y, queued, retry), other.run(cross, style, y, x, queued, retry)];
        await Promise.all([one.reached(`${x} held`), other.reached(`${y} held`)]);
        const crossedAt = Date.now();
        one.resume(`${x} held`);
        other.resume(`${y} held`);
        const results = await Promise.all(calls);
        expect(results.flatMap(({ bystanders }) => bystanders)).to.deep.equal([]);
        const failures = results.filter(({ error }) => error);
        for (const key of [x, y]) {
          expect(await stack.rows.read(key)).to.equal(2 - failures.length + 2 * queued);
          await expectNothingLeft(stack, key);
        }
        return { keys: [x, y], failures, crossedAt };
      }

      for (const processes of [1, 2]) {
        const where = processes === 1 ? 'in one process' : 'in two processes';
        for (const style of ['withLockedTransaction', 'withLock'] as const) {
          // With neither a lease nor a guard, a lock covers one process.
          if (style === 'withLock' && processes === 2 && !redis) continue;
          for (const queued of [0, 3]) {
            it(`fails one ${style} and finishes the other, ${where}, with ${queued} others queued`, async () => {
              const { keys, failures, crossedAt } = await play(processes, style, queued);
              expect(failures.map(({ error }) => error!.name)).to.deep.equal(['DeadlockError']);
              for (const key of keys) expect(failures[0].error!.message).to.include(key);
              expect(failures[0].endedAt - crossedAt).to.be.below(FOUND_WITHIN_MS);
            });
          }
        }

        it(`commits both with retry, ${where}`, async () => {
          expect((await play(processes, 'withLockedTransaction', 0, true)).failures).to.deep.equal([]);
        });
      }

      it('finds a cycle through a key that a parallel call gains after the wait began', async () => {
        const [x, y] = [await newCounter(stack, 'x'), await newCounter(stack, 'y')];
        const [holdingX, holdingY] = [barrier(), barrier()];
        const rival = withLock(x, () => holdingX.pass().then(() => withLock(y, () => {})));
        await holdingX.reached;
        const parallel = withTransaction(async () => {
          const wantsX = withLockedTransaction({ key: x, propagation: 'REQUIRES_NEW' }, () => {});
          await until('it waits for x', () => stack.handle.locks().some(({ waiting }) => waiting === 1));
          await withLock(y, () => holdingY.pass());
          await wantsX;
        });
        holdingY.open();
        await holdingY.reached;
        const elapsedMs = stopwatch();
        holdingX.open();
        expect(await Promise.all([rival, parallel].map(answerTo))).to.have.members(['done', 'DeadlockError']);
        expect(elapsedMs()).to.be.below(FOUND_WITHIN_MS);
      });

      it('refuses a key that the suspended transaction gains while the call waits for another', async () => {
        const [x, y] = [await newCounter(stack, 'x'), await newCounter(stack, 'y')];
        const holdingX = barrier();
        const rival = withLock(x, holdingX.pass);
        await holdingX.reached;
        await withTransaction(async () => {
          const inner = errorOf(withLockedTransaction({ key: [x, y], propagation: 'REQUIRES_NEW' }, () => {}));
          await withLock(y, holdingX.open);
          expect(await inner).to.include({ name: 'DeadlockError', key: y });
        });
        await rival;
      });

      it('does not re-enter a key that its caller gave up while it waited for another', async () => {
        const [x, y] = [await newCounter(stack, 'x'), await newCounter(stack, 'y')];
        const [holdingX, holdingY] = [barrier(), barrier()];
        const rivals = [withLock(x, holdingX.pass)];
        await holdingX.reached;
        let stray!: Promise<readonly string[]>;
        await withLock(y, () => {
          stray = withLockedTransaction(x, () => current()!.keys);
          rivals.push(detach(() => withLock(y, holdingY.pass)));
        });
        await holdingY.reached;
        holdingX.open();
        const keys = await stray;
        const intruder = await answerTo(withLock({ key: y, waitMs: 0 }, () => {}));
        holdingY.open();
        await Promise.all(rivals);
        expect({ keys, intruder }).to.deep.equal({ keys: [x], intruder: 'LockTimeoutError' });
      });

      it('does not take a long wait with a key in hand for a deadlock', async () => {
        const [x, y] = [await newCounter(stack, 'x'), await newCounter(stack, 'y')];
        const holder = peer.run(({ withLockedTransaction, pause }, y) => withLockedTransaction(y, () => pause(y)), y);
        await peer.reached(y);
        const inner = () => withLockedTransaction({ key: y, waitMs: 1700 }, () => increment(stack, y));
        const error = await errorOf(withLockedTransaction(x, inner)).finally(() => peer.resume(y));
        await holder;
        expect(error).to.include({ name: 'LockTimeoutError', key: y });
      });
    });
  }
}
