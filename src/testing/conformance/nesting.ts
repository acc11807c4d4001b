import assert from 'node:assert/strict';
import { current } from '../../api/current';
import { withLock, withLockedTransaction, withTransaction } from '../../api/functions';
import { detach } from '../../engine/storage';
import { DeadlockError, LockTimeoutError } from '../../errors';
import { Barrier, refuse, Refused, type Cases } from './case';

export const nestingCases: Cases = {
  async 'keeps a lock until the outermost transaction commits'({ key, subject, isLocked }) {
    for (const outer of [withTransaction, subject.transaction]) {
      await outer(async () => {
        await withLockedTransaction(key, () => undefined);
        await withLock(`${key}:plain`, () => undefined);
        assert.deepEqual([await isLocked(), await isLocked(`${key}:plain`)], [true, true]);
        assert.deepEqual(current()?.keys, [key, `${key}:plain`]);
      });
      assert.deepEqual([await isLocked(), await isLocked(`${key}:plain`)], [false, false]);
    }
  },

  async 'frees the lock and undoes the call when the outer transaction fails'({ key, write, isLocked, assertStored }) {
    await assert.rejects(
      withTransaction(() => withLockedTransaction(key, () => write('a')).then(refuse)),
      Refused,
    );
    assert.equal(await isLocked(), false);
    await assertStored('');
  },

  async 're-enters a key of the call chain, and of the transaction'({ key, rows, increment }) {
    await rows.insert('count', 0);
    const once = (): Promise<void> => withLockedTransaction({ key, waitMs: 0 }, increment);
    await withLockedTransaction(key, () => withLock(key, once));
    await withTransaction(() => once().then(once));
    await withLock(key, () => once().then(once));
    assert.equal(await rows.read('count'), 5);
  },

  async 'lets parallel calls that re-enter one key take turns'({ key, rows, increment }) {
    await rows.insert('count', 0);
    const parallel = (): Promise<unknown> =>
      Promise.all(Array.from({ length: 5 }, () => withLockedTransaction(key, increment)));
    await withLockedTransaction(key, parallel);
    await withTransaction(parallel);
    await withLock(key, parallel);
    assert.equal(await rows.read('count'), 15);
  },

  async 'lets parallel transactions under one lock take turns'({ key, rows, increment }) {
    await rows.insert('count', 0);
    await withLock(key, () => Promise.all(Array.from({ length: 8 }, () => withTransaction(increment))));
    assert.equal(await rows.read('count'), 8);
  },

  async 'refuses a key that a suspended transaction holds'({ key }) {
    await withLockedTransaction(key, async () => {
      const patient = { key, waitMs: Infinity };
      await assert.rejects(withLockedTransaction({ ...patient, propagation: 'REQUIRES_NEW' }, refuse), DeadlockError);
      await assert.rejects(
        withTransaction({ propagation: 'NOT_SUPPORTED' }, () => withLock(patient, refuse)),
        DeadlockError,
      );
    });
  },

  async 'gives no lock to work that outlives its call'({ key }) {
    const [late, held] = [new Barrier(), new Barrier()];
    let stray: Promise<unknown> | undefined;
    await withLockedTransaction(key, () => {
      stray = late.pass().then(() => (assert.equal(current(), undefined), withLock({ key, waitMs: 0 }, refuse)));
    });
    const holder = withLock(key, held.pass);
    await held.reached;
    late.open();
    await assert.rejects(Promise.resolve(stray), LockTimeoutError);
    held.open();
    await holder;
  },

  async 'keeps the key for a re-entered call that nobody awaits'({ key, isLocked }) {
    const barrier = new Barrier();
    let child: Promise<void> | undefined;
    await withLock(key, () => void (child = withLock(key, barrier.pass)));
    assert.equal(await isLocked(), true);
    barrier.open();
    await child;
    assert.equal(await isLocked(), false);
  },

  async 'leaves a transaction usable when it fails to get a lock'({ key, write, assertStored }) {
    const barrier = new Barrier();
    const holder = withLock(key, barrier.pass);
    await barrier.reached;
    await withTransaction(async () => {
      await write('a');
      await assert.rejects(withLockedTransaction({ key, waitMs: 10 }, refuse), LockTimeoutError);
      await write('b');
    });
    barrier.open();
    await holder;
    await assertStored('ab');
  },

  async 'detaches work from the lock and the transaction'({ key }) {
    await withLockedTransaction(key, async () => {
      assert.equal(current()?.inTransaction, true);
      assert.equal(detach(current), undefined);
      await assert.rejects(
        detach(() => withLock({ key, waitMs: 0 }, refuse)),
        LockTimeoutError,
      );
    });
  },
};
