import assert from 'node:assert/strict';
import { current } from '../../api/current';
import { withLockedTransaction, withTransaction } from '../../api/functions';
import type { Propagation } from '../../contracts/options';
import {
  PropagationError,
  TransactionEndedError,
  TransactionTimeoutError,
  UnexpectedRollbackError,
} from '../../errors';
import { errorChain } from '../../support/error-chain';
import { ignore } from '../../support/promises';
import { Barrier, refuse, Refused, type Cases } from './case';

const inTransaction = (propagation: Propagation): Promise<boolean | string | undefined> =>
  withTransaction({ propagation }, () => current()?.inTransaction).catch((error: Error) => error.name);

export const transactionCases: Cases = {
  async 'refuses the work of a result that runs after the commit'({ key, write, assertStored }) {
    const lazy = await withLockedTransaction(key, async function* () {
      yield await withTransaction(() => write('a'));
    });
    await assert.rejects(lazy.next(), PropagationError);
    await assertStored('');
  },

  async 'commits what returns, and rolls back what throws, with the error unchanged'({ write, assertStored }) {
    assert.equal(await withTransaction(() => write('a').then(() => 7)), 7);
    for (const thrown of [Object.freeze(new Refused()), undefined, 'text']) {
      await assert.rejects(
        withTransaction(() => write('b').then(() => Promise.reject(thrown))),
        (error) => error === thrown,
      );
    }
    await assertStored('a');
  },

  async 'follows each propagation'() {
    const all = ['REQUIRED', 'NESTED', 'SUPPORTS', 'NOT_SUPPORTED', 'MANDATORY', 'NEVER'] as const;
    const survey = (): Promise<unknown[]> => Promise.all(all.map(inTransaction));
    assert.deepEqual(await survey(), [true, true, false, false, 'PropagationError', false]);
    assert.deepEqual(await withTransaction(survey), [true, true, true, false, true, 'PropagationError']);
  },

  async 'runs REQUIRES_NEW on its own, or refuses it where there is one connection'({ subject, write, assertStored }) {
    const single = subject.database.singleConnection;
    const outer = withTransaction(async () => {
      await write('a');
      await withTransaction({ propagation: 'REQUIRES_NEW' }, () => write('b'));
      await withTransaction({ propagation: 'NOT_SUPPORTED' }, () => write('c'));
      await write('d').then(refuse);
    });
    await assert.rejects(outer, single ? PropagationError : Refused);
    await assertStored(single ? '' : 'bc');
  },

  async 'rolls back when a joined call has thrown, even if its error was caught'({ write, assertStored }) {
    const outer = withTransaction(() => withTransaction(() => write('a').then(refuse)).catch(ignore));
    await assert.rejects(outer, (error) => error instanceof UnexpectedRollbackError && error.cause instanceof Refused);
    await assertStored('');
  },

  async 'commits despite an error that noRollbackFor names'({ write, assertStored }) {
    const tolerant = { noRollbackFor: [Refused] };
    await assert.rejects(
      withTransaction(tolerant, () => write('a').then(refuse)),
      Refused,
    );
    await withTransaction(() => withTransaction(tolerant, () => write('b').then(refuse)).catch(ignore));
    await assertStored('ab');
  },

  async 'refuses to join at another isolation level'() {
    await withTransaction({ isolation: 'SERIALIZABLE' }, async () => {
      await withTransaction({ isolation: 'SERIALIZABLE' }, ignore);
      await assert.rejects(withTransaction({ isolation: 'READ COMMITTED' }, refuse), PropagationError);
    });
  },

  async 'refuses writes in a read-only transaction, and only there'({ key, write, assertStored }) {
    await assert.rejects(
      withLockedTransaction({ key, readOnly: true }, () => write('a')),
      (error) => errorChain(error).some(({ message }) => /read.?only/i.test(String(message))),
    );
    await withTransaction(() => write('b'));
    await assertStored('b');
  },

  async 'tells the truth about a swallowed SQL error'({ write, assertStored }) {
    const call = withTransaction(() => write('a').then(() => write('a').catch(ignore)));
    const stored = await call.then(
      () => 'a',
      (error: unknown) => (assert.ok(error instanceof UnexpectedRollbackError), ''),
    );
    await assertStored(stored);
  },

  async 'waits for a joined call that nobody awaits'({ write, assertStored }) {
    const barrier = new Barrier();
    let done = false;
    const outer = withTransaction(() => void withTransaction(() => barrier.pass().then(() => write('a'))));
    void outer.then(() => (done = true));
    await barrier.reached;
    await new Promise(setImmediate);
    assert.equal(done, false);
    barrier.open();
    await outer;
    await assertStored('a');
  },

  async "refuses a sibling's write after the rollback"({ key, write, isLocked, assertStored }) {
    const barrier = new Barrier();
    let sibling: Promise<unknown> = Promise.resolve();
    const outer = withTransaction(() => {
      sibling = withLockedTransaction(key, () => barrier.pass().then(() => write('a')));
      return Promise.all([sibling, barrier.reached.then(refuse)]);
    });
    await assert.rejects(outer, Refused);
    assert.equal(await isLocked(), false);
    barrier.open();
    await assert.rejects(sibling, TransactionEndedError);
    await assertStored('');
  },

  async 'fails a joined call that returns after the rollback'({ write }) {
    const barrier = new Barrier();
    let joined: Promise<unknown> = Promise.resolve();
    const outer = withTransaction(() => {
      joined = withTransaction(() => write('a').then(barrier.pass));
      return barrier.reached.then(refuse);
    });
    await assert.rejects(outer, Refused);
    barrier.open();
    await assert.rejects(joined, TransactionEndedError);
  },

  async 'runs work that comes after the commit outside any transaction'({ write, assertStored }) {
    const barrier = new Barrier();
    let late: Promise<unknown> | undefined;
    await withTransaction(() => void (late = barrier.pass().then(() => write('a'))));
    barrier.open();
    await late;
    await assertStored('a');
  },

  async 'rolls back and releases at timeoutMs, with the method still running'({ key, write, isLocked, assertStored }) {
    const barrier = new Barrier();
    let rest: Promise<unknown> = Promise.resolve();
    const call = withLockedTransaction({ key, timeoutMs: 50 }, () => {
      const first = write('a').catch(ignore);
      return (rest = first.then(barrier.pass).then(() => (assert.ok(current()?.signal.aborted), write('b'))));
    });
    await assert.rejects(call, TransactionTimeoutError);
    assert.equal(await isLocked(), false);
    barrier.open();
    await assert.rejects(rest, TransactionEndedError);
    await assertStored('');
  },
};
