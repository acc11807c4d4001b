import assert from 'node:assert/strict';
import { withLockedTransaction, withTransaction } from '../../api/functions';
import { TransactionEndedError, UnexpectedRollbackError } from '../../errors';
import { ignore } from '../../support/promises';
import { Barrier, refuse, Refused, type Cases } from './case';

const nested = <T>(work: () => Promise<T>): Promise<T> => withTransaction({ propagation: 'NESTED' }, work);

export const savepointCases: Cases = {
  async 'undoes a savepoint alone'({ subject, write, assertStored }) {
    await withTransaction(async () => {
      await write('a');
      await assert.rejects(
        nested(() => write('b').then(refuse)),
        Refused,
      );
      await assert.rejects(subject.transaction(() => write('c').then(() => write('a'))));
      await nested(() => write('d'));
    });
    await assertStored('ad');
  },

  async 'undoes a savepoint with its parent'({ subject, write, assertStored }) {
    const outer = withTransaction(async () => {
      await nested(() => write('a'));
      await subject.transaction(() => write('b'));
      await refuse();
    });
    await assert.rejects(outer, Refused);
    await assertStored('');
  },

  async 'confines a joined failure to the savepoint around it'({ write, assertStored }) {
    await withTransaction(async () => {
      const swallowing = nested(() => withTransaction(() => write('a').then(refuse)).catch(ignore));
      await assert.rejects(swallowing, UnexpectedRollbackError);
      await write('b');
    });
    await assertStored('b');
  },

  async 'lets parallel savepoints take turns'({ write, assertStored }) {
    const failing = (id: string): Promise<unknown> => nested(() => write(id).then(refuse));
    await withTransaction(() =>
      Promise.allSettled([failing('a'), nested(() => write('b')), failing('c'), nested(() => write('d'))]),
    );
    await assertStored('bd');
  },

  async "rolls everything back when a savepoint takes a sibling's write with it"({ write, assertStored }) {
    const barrier = new Barrier();
    const outer = withTransaction(async () => {
      const failing = nested(() => barrier.pass().then(refuse)).catch(ignore);
      await barrier.reached;
      await write('a');
      barrier.open();
      await failing;
      await write('b');
    });
    await assert.rejects(outer, UnexpectedRollbackError);
    await assertStored('');
  },

  async 'refuses late work of a savepoint that was undone'({ write, assertStored }) {
    const barrier = new Barrier();
    await withTransaction(async () => {
      let late: Promise<unknown> = Promise.resolve();
      await nested(() => ((late = barrier.pass().then(() => write('a'))), refuse())).catch(ignore);
      barrier.open();
      await assert.rejects(late, TransactionEndedError);
      await write('b');
    });
    await assertStored('b');
  },

  async 'keeps a lock that was taken in a savepoint that was undone'({ key, isLocked }) {
    await withTransaction(async () => {
      await nested(() => withLockedTransaction(key, refuse)).catch(ignore);
      assert.equal(await isLocked(), true);
    });
    assert.equal(await isLocked(), false);
  },
};
