import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { current } from '../../api/current';
import { withLock, withLockedTransaction } from '../../api/functions';
import { DeadlockError, LockQueueFullError, LockTimeoutError } from '../../errors';
import { Barrier, refuse, Refused, type Cases } from './case';

const ODD_KEYS = [
  'o\'brien"; DROP TABLE x; --',
  '{a}{b}',
  '}{',
  '{}',
  'two\nlines',
  '在庫:一二三',
  '🔒 $1 ? \\',
  'a\0b',
];

export const lockCases: Cases = {
  async 'sells 100 items to exactly 100 of 120 buyers'({ key, rows }) {
    await rows.insert('stock', 100);
    const buy = async (): Promise<boolean> => {
      const left = (await rows.read('stock')) ?? 0;
      if (left > 0) await rows.update('stock', left - 1);
      return left > 0;
    };
    const sales = await Promise.all(
      Array.from({ length: 120 }, () => withLockedTransaction({ key, waitMs: 30_000 }, buy)),
    );
    assert.equal(sales.filter(Boolean).length, 100);
    assert.equal(await rows.read('stock'), 0);
  },

  async 'takes lists of keys in one order, whatever order they are given in'({ key, rows, increment }) {
    await rows.insert('count', 0);
    const lists = [
      [`${key}:x`, `${key}:y`],
      [`${key}:y`, `${key}:x`, `${key}:y`],
    ];
    const calls = Array.from({ length: 10 }, () =>
      lists.map((list) => withLockedTransaction({ key: list, waitMs: 30_000 }, increment)),
    );
    await Promise.all(calls.flat());
    assert.equal(await rows.read('count'), 20);
  },

  async 'serves waiters in the order of arrival, fair or not'({ key }) {
    const order: number[] = [];
    const call = (_: unknown, index: number): Promise<number> =>
      withLock({ key, fair: index % 3 === 1 }, () => order.push(index));
    await Promise.all(Array.from({ length: 9 }, call));
    assert.deepEqual(order, [0, 1, 2, 3, 4, 5, 6, 7, 8]);
  },

  async 'ends a wait at waitMs, at an abort and at a full queue, without running the method'({ key, handle }) {
    const barrier = new Barrier();
    const holder = withLockedTransaction(key, barrier.pass);
    await barrier.reached;
    await assert.rejects(withLockedTransaction({ key, waitMs: 0 }, refuse), LockTimeoutError);
    await assert.rejects(withLockedTransaction({ key, waitMs: 20 }, refuse), { name: 'LockTimeoutError', key });
    assert.equal(await withLockedTransaction({ key, waitMs: 0, onBusy: () => 'busy' }, refuse), 'busy');
    const controller = new AbortController();
    const aborted = withLockedTransaction({ key, waitMs: Infinity, signal: controller.signal }, refuse);
    await assert.rejects(withLockedTransaction({ key, maxWaiters: 1 }, refuse), LockQueueFullError);
    controller.abort('enough');
    await assert.rejects(aborted, (reason) => reason === 'enough');
    barrier.open();
    await holder;
    assert.deepEqual(handle.locks(), []);
  },

  async 'takes a free key with waitMs 0, and frees it when the method throws'({ key, isLocked }) {
    await assert.rejects(withLockedTransaction({ key, waitMs: 0 }, refuse), Refused);
    await assert.rejects(withLock({ key, waitMs: 0, fair: true }, refuse), Refused);
    assert.equal(await isLocked(), false);
  },

  async 'gives back the keys that it had when a later one is busy'({ key, isLocked }) {
    const barrier = new Barrier();
    const holder = withLock(`${key}:y`, barrier.pass);
    await barrier.reached;
    await assert.rejects(withLockedTransaction({ key: [`${key}:x`, `${key}:y`], waitMs: 0 }, refuse), LockTimeoutError);
    assert.equal(await isLocked(`${key}:x`), false);
    barrier.open();
    await holder;
  },

  async 'treats any text in a key as data'({ key, isLocked }) {
    for (const odd of ODD_KEYS.map((text) => text + key)) {
      const inside = async (): Promise<unknown[]> => [current()?.keys, await isLocked(odd), await isLocked(key)];
      assert.deepEqual(await withLockedTransaction({ key: odd, fair: true }, inside), [[odd], true, false]);
    }
  },

  async 'keeps the lock through a method that runs for three leases'({ key, write, assertStored }) {
    await withLockedTransaction({ key, leaseMs: 400 }, async () => {
      await sleep(1200);
      assert.equal(current()?.signal.aborted, false);
      await write('a');
    });
    await assertStored('a');
  },

  async 'ends one of two calls whose nested locks cross'({ key }) {
    const [first, second] = [new Barrier(), new Barrier()];
    const cross = (outer: string, inner: string, barrier: Barrier): Promise<void> =>
      withLock(key + outer, () =>
        barrier.pass().then(() => withLock({ key: key + inner, waitMs: 20_000 }, () => undefined)),
      );
    const calls = Promise.allSettled([cross('x', 'y', first), cross('y', 'x', second)]);
    await Promise.all([first.reached, second.reached]);
    first.open();
    second.open();
    const errors = (await calls).flatMap((outcome) => (outcome.status === 'rejected' ? [outcome.reason as Error] : []));
    assert.equal(errors.length, 1);
    assert.ok(errors[0] instanceof DeadlockError);
    assert.ok(errors[0].message.includes(`${key}x`) && errors[0].message.includes(`${key}y`));
  },
};
