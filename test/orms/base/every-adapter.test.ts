import { expect } from 'chai';
import { LockLostError, withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import type { Pool } from 'pg';
import type { DataSource } from 'typeorm';
import { startPeer } from '../../support/peer';
import {
  Barrier,
  failureOf,
  increment,
  incrementIn,
  isBusyFor,
  newCounter,
  refuse,
  untilWaitingAtGuard,
} from '../../support/race';
import { uniqueKey, useStack } from '../../support/stack';

const ON_NODE_POSTGRES = ['pg', 'drizzle', 'kysely'];
const BOUNDARIES = ['COMMIT', ' rollback;', '/* done */ END', 'abort', 'COMMIT AND CHAIN', 'BEGIN', 'SELECT 1; COMMIT'];

for (const orm of [...ON_NODE_POSTGRES, 'typeorm', 'prisma']) {
  describe(`raw SQL that would end a locked transaction: ${orm}`, () => {
    const stack = useStack({ orm, dialect: 'postgres' });

    for (const sql of BOUNDARIES) {
      it(`is refused, and the transaction goes on: ${sql}`, async () => {
        const key = await newCounter(stack);
        const call = withLockedTransaction(key, async () => {
          await increment(stack, key);
          expect((await failureOf(stack.query(sql))).name).to.equal('PropagationError');
          expect(await stack.rows.read(key)).to.equal(1);
          return refuse();
        });
        expect((await failureOf(call)).constructor.name).to.equal('Refused');
        expect(await stack.rows.read(key)).to.equal(0);
      });
    }
  });
}

for (const orm of ON_NODE_POSTGRES) {
  describe(`an adapter on node-postgres: ${orm}`, () => {
    const stack = useStack({ orm, dialect: 'postgres' });

    it('refuses a raw COMMIT in a transaction with no lock', async () => {
      expect((await failureOf(withTransaction(() => stack.query('COMMIT')))).name).to.equal('PropagationError');
    });

    it('refuses a BEGIN through the pool under a lock', async () => {
      expect((await failureOf(withLock(uniqueKey(), () => stack.query('BEGIN')))).name).to.equal('PropagationError');
    });

    it('excludes a process on TypeORM, and is excluded by it', async () => {
      const peer = await startPeer({ ...stack.options, orm: 'typeorm' });
      try {
        const key = await newCounter(stack);
        let second!: Promise<number>;
        await withLockedTransaction(key, async () => {
          expect(await isBusyFor(peer, key)).to.equal(true);
          second = incrementIn(peer, key);
          await untilWaitingAtGuard(stack);
          await increment(stack, key);
        });
        expect(await second).to.equal(1);
        const holder = peer.run(
          ({ withLockedTransaction, pause }, key) => withLockedTransaction(key, () => pause('held')),
          key,
        );
        await peer.reached('held');
        expect((await failureOf(withLockedTransaction({ key, waitMs: 0 }, refuse))).name).to.equal('LockTimeoutError');
        peer.resume('held');
        await holder;
      } finally {
        await peer.close();
      }
    });

    it('retries a serialization failure', async () => {
      const key = await newCounter(stack);
      const barrier = new Barrier();
      let attempts = 0;
      const call = withTransaction({ isolation: 'REPEATABLE READ', retry: true }, async () => {
        const seen = (await stack.rows.read(key))!;
        if (++attempts === 1) await barrier.pass();
        await stack.rows.update(key, seen + 1);
      });
      await barrier.reached;
      await stack.rows.update(key, 10);
      barrier.open();
      await call;
      expect([attempts, await stack.rows.read(key)]).to.deep.equal([2, 11]);
    });

    it("gives a statement the library's own error", async () => {
      const key = await newCounter(stack);
      const barrier = new Barrier();
      let write!: Promise<unknown>;
      const call = withLock(
        { key, timeoutMs: 50 },
        () => (write = barrier.pass().then(() => stack.rows.update(key, 1))),
      );
      await failureOf(call);
      barrier.open();
      expect(await failureOf(write)).to.be.instanceOf(LockLostError);
      expect(await stack.rows.read(key)).to.equal(0);
    });
  });
}

for (const orm of ['pg', 'typeorm']) {
  describe(`a connection that was opened for a child: ${orm}`, () => {
    const stack = useStack<{ pool: Pool; dataSource: DataSource }>({ orm, dialect: 'postgres' });

    it("gives its next user's listeners nothing of that child's parent", async () => {
      const key = await newCounter(stack);
      const barrier = new Barrier();
      const parent = withLockedTransaction(key, async () => {
        await withTransaction({ propagation: 'REQUIRES_NEW' }, () => {});
        await barrier.pass();
      });
      await barrier.reached;
      const client = await (stack.pool ?? (stack.dataSource.driver as unknown as { master: Pool }).master).connect();
      const entered = new Promise((resolve) =>
        client.once('notice', () => resolve(withLock({ key, waitMs: 0, onBusy: () => false }, () => true))),
      );
      await client.query("DO $$ BEGIN RAISE NOTICE 'here'; END $$");
      client.release();
      const result = await entered;
      barrier.open();
      await parent;
      expect(result).to.equal(false);
    });
  });
}
