import assert from 'node:assert/strict';
import { withLock, withLockedTransaction, withTransaction } from '../../api/functions';
import { LockLostError, TransactionTimeoutError } from '../../errors';
import { deferred, ignore } from '../../support/promises';
import { Barrier, refuse, Refused, type Cases } from './case';

const NEW = { propagation: 'REQUIRES_NEW' } as const;

/** Work that relies on its caller's key. */
export const childCases: Cases = {
  async 'keeps the key for a child that outlives a plain lock'({ key, write, isLocked, assertStored }) {
    const barrier = new Barrier();
    let child: Promise<unknown> | undefined;
    await withLock(key, () => {
      child = withTransaction(() => barrier.pass().then(() => write('a')));
      return barrier.reached;
    });
    const lockedMeanwhile = await isLocked();
    barrier.open();
    await child;
    assert.deepEqual([lockedMeanwhile, await isLocked()], [true, false]);
    await assertStored('a');
  },

  async "stores a child that outlives its parent's transaction only if it kept the key"(context) {
    const { key, subject, write, isLocked, assertStored } = context;
    if (subject.database.singleConnection) return assertRefusesSecondTransaction(key);
    const barrier = new Barrier();
    let child: Promise<unknown> | undefined;
    const parent = withLockedTransaction(key, () => {
      const stored = withTransaction(NEW, () => barrier.pass().then(() => write('a')));
      child = stored.then(ignore, (error: unknown) => error);
      return barrier.reached.then(refuse);
    });
    await assert.rejects(parent, Refused);
    const kept = await isLocked();
    barrier.open();
    const error = await child;
    assert.ok(kept ? error === undefined : error instanceof LockLostError, `${String(error)}, key kept: ${kept}`);
    await assertStored(kept ? 'a' : '');
  },

  async 'refuses a child that is made after the key was lost'({ key, write, assertStored }) {
    const barrier = new Barrier();
    const child = deferred<unknown>();
    const parent = withLockedTransaction({ key, timeoutMs: 20 }, async () => {
      await barrier.pass();
      await withTransaction(NEW, () => write('a')).then(child.resolve, child.reject);
    });
    await assert.rejects(parent, TransactionTimeoutError);
    barrier.open();
    await assert.rejects(child.promise, LockLostError);
    await assertStored('');
  },

  async 'refuses the children of a child that has timed out, and lets the parent go on'({
    key,
    write,
    assertStored,
    subject,
  }) {
    if (subject.database.singleConnection) return assertRefusesSecondTransaction(key);
    const barrier = new Barrier();
    const late = deferred<unknown>();
    const method = (): Promise<void> =>
      barrier.pass().then(() => withTransaction(NEW, () => write('a')).then(late.resolve, late.reject));
    await withLockedTransaction(key, async () => {
      await assert.rejects(withTransaction({ ...NEW, timeoutMs: 20 }, method), TransactionTimeoutError);
      barrier.open();
      await assert.rejects(late.promise, LockLostError);
      await write('b');
    });
    await assertStored('b');
  },
};

function assertRefusesSecondTransaction(key: string): Promise<void> {
  return assert.rejects(
    withLockedTransaction(key, () => withTransaction(NEW, ignore)),
    { name: 'PropagationError' },
  );
}
