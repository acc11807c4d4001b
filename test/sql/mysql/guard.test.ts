import { expect } from 'chai';
import { withLockedTransaction, withTransaction } from 'locked-transactional';
import { describeStack, uniqueKey, useStack } from '../../support/stack';
import { failureOf, lockName, mysqlTargets, read, useOutsider } from './support';

const READ_COMMITTED = { isolation: 'READ COMMITTED' } as const;
const nothing = async () => {};

for (const target of mysqlTargets) {
  describe(`the GET_LOCK guard: ${describeStack(target)}`, () => {
    // With one connection, whatever a call leaves behind is there for the test to see.
    const stack = useStack({ ...target, poolSize: 1 });
    const session = async () => [await read(stack, 'CONNECTION_ID()'), await read(stack, '@@SESSION.wait_timeout')];
    let found: number[];
    let key: string;

    /** Prisma's driver cancels a statement by ending its session, so the pool then has a new one. */
    async function noteCancellation() {
      if (target.orm !== 'typeorm') found = await session();
    }

    beforeEach(async () => {
      key = uniqueKey();
      await stack.query('SET SESSION wait_timeout = 4321');
      found = await session();
    });

    afterEach('the connection is back in the pool as it was', async () => {
      expect(await session()).to.deep.equal(found);
      expect(await outsider.holder(key)).to.not.equal(found[0]);
    });

    // After the hook above, which needs it still open.
    const outsider = useOutsider(stack);

    it('names the lock after the database and the key', async () => {
      expect(lockName('test', 'stock:1')).to.equal('7b506c98e09c01bcd12bd7310fbbf681dd4479792546ce4fe24251367b8dc178');
      expect(await withLockedTransaction(key, () => outsider.holder(key))).to.equal(found[0]);
    });

    it("is not held up by the same key's guard in another database", async () => {
      await outsider.value('SELECT GET_LOCK(?, 0)', lockName('another', key));
      expect(await withLockedTransaction({ key, waitMs: 0 }, async () => 'ran')).to.equal('ran');
    });

    it('tells apart long keys that differ in their last byte, or in case', async () => {
      const long = `${key}'"\\;--é😀`.padEnd(1000, 'x');
      await outsider.take(`${long}a`);
      const attempt = (end: string) =>
        withLockedTransaction({ key: long + end, waitMs: 0, onBusy: () => 'busy' }, async () => 'ran');
      expect([await attempt('a'), await attempt('A'), await attempt('b')]).to.deep.equal(['busy', 'ran', 'ran']);
    });

    it('takes and frees the most keys that a call may have', async () => {
      const keys = Array.from({ length: 256 }, (_, index) => `${key}:${index}`);
      const holders = async () => [...new Set(await Promise.all(keys.map(outsider.holder)))];
      expect(await withLockedTransaction(keys, holders)).to.deep.equal([found[0]]);
      expect(await holders()).to.deep.equal([null]);
    });

    for (const waitMs of [0, 200, 1200]) {
      it(`keeps none of several keys when the last is busy, after a waitMs of ${waitMs}`, async () => {
        await outsider.take(`${key}:last`);
        const startedAt = performance.now();
        const error = await failureOf(withLockedTransaction({ key: [key, `${key}:last`], waitMs }, nothing));
        expect(performance.now() - startedAt).to.be.within(waitMs - 5, waitMs + 700);
        expect(error).to.include({ name: 'LockTimeoutError' });
        expect(error.message).to.not.include('did not answer');
        expect(await outsider.holder(key)).to.equal(null);
      });
    }

    it('waits in the server for less than a second too, and then sees what the holder wrote', async () => {
      await stack.rows.insert(key, 1);
      await outsider.take(key);
      const call = withLockedTransaction({ key, waitMs: 990 }, () => stack.rows.read(key));
      await outsider.sees(found[0], 'User lock');
      await outsider.value('UPDATE counter SET value = 2 WHERE id = ?', key);
      await outsider.free(key);
      expect(await call).to.equal(2);
    });

    it('leaves the transaction as it was when a late key is busy', async () => {
      await outsider.take(`${key}:busy`);
      await withLockedTransaction({ key, leaseMs: 7000, ...READ_COMMITTED }, async () => {
        await stack.rows.insert(key, 1);
        const late = { key: [`${key}:a`, `${key}:busy`], waitMs: 50, leaseMs: 2000 };
        expect(await failureOf(withLockedTransaction(late, nothing))).to.include({ name: 'LockTimeoutError' });
        expect([await outsider.holder(key), await outsider.holder(`${key}:a`)]).to.deep.equal([found[0], null]);
        expect(await read(stack, '@@SESSION.wait_timeout')).to.equal(7);
      });
      expect(await stack.rows.read(key)).to.equal(1);
    });

    it('does not leave a transaction that has no key under the lease of a busy one', async () => {
      await outsider.take(key);
      await withTransaction(async () => {
        await failureOf(withLockedTransaction({ key, waitMs: 0 }, nothing));
        expect(await session()).to.deep.equal(found);
      });
    });

    it('keeps a late key through a rollback to a savepoint', async () => {
      await withTransaction(READ_COMMITTED, async () => {
        await failureOf(withLockedTransaction({ key, propagation: 'NESTED' }, () => Promise.reject(new Error('No.'))));
        expect(await outsider.holder(key)).to.equal(found[0]);
      });
    });

    it("leaves the user's own named locks alone", async () => {
      await withLockedTransaction(key, () => read(stack, "GET_LOCK('own lock', 0)"));
      expect(await read(stack, "RELEASE_LOCK('own lock')")).to.equal(1);
    });

    // Prisma prepares every statement, and MySQL cannot prepare USE.
    if (target.orm === 'typeorm') {
      it('frees the guard although the method changed the database', async () => {
        await withLockedTransaction(key, () => stack.query('USE information_schema'));
        await stack.query(`USE ${outsider.database}`);
        expect(await outsider.holder(key)).to.equal(null);
      });

      describe('on a connection that USE has left in another database', () => {
        const holders = async () => [
          await outsider.holder(key),
          await outsider.value('SELECT IS_USED_LOCK(?)', lockName('information_schema', key)),
        ];
        beforeEach(() => stack.query('USE information_schema'));
        afterEach(() => stack.query(`USE ${outsider.database}`));

        it("holds the key in that database and in the pool's", async () => {
          expect(await withLockedTransaction(key, holders)).to.deep.equal([found[0], found[0]]);
          expect(await holders()).to.deep.equal([null, null]);
        });

        it('is kept out by a holder that has not moved, and keeps nothing', async () => {
          await outsider.take(key);
          expect(await withLockedTransaction({ key, waitMs: 0, onBusy: () => 'busy' }, nothing)).to.equal('busy');
          expect((await holders())[1]).to.equal(null);
        });
      });
    }

    const failures: Record<string, () => Promise<unknown>> = {
      'the method throws': () => withLockedTransaction(key, () => Promise.reject(new Error('No.'))),
      'a statement fails': () => withLockedTransaction(key, () => stack.query('SELECT * FROM no_such_table')),
      'a read-only call writes': () => withLockedTransaction({ key, readOnly: true }, () => stack.rows.insert(key, 1)),
      'the outer transaction throws': () =>
        withTransaction(() => withLockedTransaction(key, nothing).then(() => Promise.reject(new Error('No.')))),
    };
    for (const [what, call] of Object.entries(failures)) {
      it(`frees the guard when ${what}`, async () => {
        await failureOf(call());
        expect(await outsider.holder(key)).to.equal(null);
      });
    }

    it('frees the guard when timeoutMs ends a running statement', async () => {
      const call = withLockedTransaction({ key, timeoutMs: 200 }, () => stack.query('SELECT SLEEP(50)'));
      expect(await failureOf(call)).to.include({ name: 'TransactionTimeoutError' });
      expect(await outsider.take(key, 2)).to.equal(1);
      await noteCancellation();
    });

    it('gives back a guard that arrives after the signal has ended the wait', async () => {
      await outsider.take(key);
      const controller = new AbortController();
      const call = failureOf(withLockedTransaction({ key, signal: controller.signal }, nothing));
      await outsider.sees(found[0], 'User lock');
      controller.abort();
      await outsider.free(key);
      expect(await call).to.include({ name: 'AbortError' });
      await noteCancellation();
      expect(await outsider.take(key, 2)).to.equal(1);
    });

    it('gives its isolation level and readOnly to one transaction only', async () => {
      const seesNewCommits = async () => {
        const before = await stack.rows.read(key);
        await outsider.value('UPDATE counter SET value = value + 1 WHERE id = ?', key);
        return (await stack.rows.read(key)) !== before;
      };
      await stack.rows.insert(key, 1);
      expect(await withLockedTransaction({ key, readOnly: true, ...READ_COMMITTED }, seesNewCommits)).to.equal(true);
      expect(await withLockedTransaction(key, seesNewCommits)).to.equal(false);
      await withLockedTransaction(key, () => stack.rows.update(key, 0));
    });

    describe('under the default REPEATABLE READ', () => {
      const readThenLock = (outer: object, inner: object) =>
        withTransaction(outer, async () => {
          await stack.rows.read(key);
          await outsider.value('INSERT INTO counter VALUES (?, 1)', key);
          return withLockedTransaction({ key, ...inner }, () => stack.rows.read(key));
        });

      it('refuses a key after a read', async () => {
        expect(await failureOf(readThenLock({}, {}))).to.include({ name: 'StaleSnapshotError', key });
      });

      it('would otherwise read stale rows, as allowStaleSnapshot shows', async () => {
        expect(await readThenLock({}, { allowStaleSnapshot: true })).to.equal(undefined);
      });

      it('allows it under READ COMMITTED, from the call or from the session', async () => {
        expect(await readThenLock(READ_COMMITTED, {})).to.equal(1);
        key = uniqueKey();
        await stack.query('SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED');
        const seen = await readThenLock({}, {}).finally(() =>
          stack.query('SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ'),
        );
        expect(seen).to.equal(1);
      });

      it('starts the snapshot after a key that comes before the first read', async () => {
        await outsider.take(key);
        const call = withTransaction(() => withLockedTransaction(key, () => stack.rows.read(key)));
        await outsider.sees(found[0], 'User lock');
        await outsider.value('INSERT INTO counter VALUES (?, 1)', key);
        await outsider.free(key);
        expect(await call).to.equal(1);
      });
    });
  });
}
