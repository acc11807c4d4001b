// Prisma's own ROLLBACK would land between two statements of the library's transaction.
import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'chai';
import { withLockedTransaction, withTransaction } from 'locked-transactional';
import { DISCONNECT_MS } from '../../../src/support/limits';
import { settlesWithin } from '../../../src/support/promises';
import { BLOCKED_COMMIT } from '../../engine/invariant/support/blocked-commit';
import type { Prisma } from '../../orms/prisma/scene';
import { openSession } from '../../sql/raw-session';
import { answerTo } from '../../support/faults/scene';
import { startPeer } from '../../support/peer';
import { Barrier, increment, incrementIn, newCounter, until, untilWaitingForRow } from '../../support/race';
import { describeStack, openStack, type Stack } from '../../support/stack';

const TARGETS = [
  { orm: 'prisma', dialect: 'postgres' },
  { orm: 'prisma', dialect: 'mariadb' },
  { orm: 'prisma-foreign', dialect: 'postgres' },
] as const;

for (const target of TARGETS) {
  describe(`$disconnect() under a transaction: ${describeStack(target)}`, () => {
    let stack: Stack & { prisma: Prisma };
    beforeEach(async () => void (stack = (await openStack(target)) as typeof stack));
    afterEach(() => stack.close());

    it('fails a call that was about to commit', async () => {
      const key = await newCounter(stack);
      let disconnected!: Promise<void>;
      const call = withLockedTransaction(key, async () => {
        await stack.rows.update(key, 1);
        disconnected = stack.prisma.$disconnect();
      });
      const answer = await answerTo(call);
      await disconnected;
      expect([answer, await stack.rows.read(key)]).to.deep.equal(['LockLostError', 0]);
    });

    for (const [kind, expected] of [
      ['under a key', 'LockLostError'],
      ['after a timeout', 'TransactionTimeoutError'],
      ['with no key', 'UnexpectedRollbackError'],
    ]) {
      const timeoutMs = kind === 'after a timeout' ? 300 : undefined;
      it(`stores no part of a request that waits for a row: ${kind}`, async () => {
        const { prisma } = stack;
        const id = await newCounter(stack);
        const other = await openSession(target.dialect, stack.options.url!);
        await other.run(
          'CREATE TABLE IF NOT EXISTS prisma_author (id varchar(191) PRIMARY KEY)',
          'CREATE TABLE IF NOT EXISTS prisma_book (id varchar(191) PRIMARY KEY, author_id varchar(191) NOT NULL)',
        );
        await prisma.author.create({ data: { id, books: { create: { id } } } });
        await other.run('BEGIN', `SELECT id FROM prisma_book WHERE id = '${id}' FOR UPDATE`);
        const data = { books: { deleteMany: {}, create: { id: `new ${id}` } } };
        const write = () => prisma.author.update({ where: { id }, data });
        const call = answerTo(
          kind === 'with no key' ? withTransaction(write) : withLockedTransaction({ key: id, timeoutMs }, write),
        );
        await (timeoutMs ? call : untilWaitingForRow(stack));
        const disconnected = prisma.$disconnect();
        // Time enough for Prisma to queue a ROLLBACK.
        await settlesWithin(disconnected, kind === 'with no key' ? DISCONNECT_MS + 200 : 100).then(other.close);
        await disconnected;
        expect(await call).to.equal(expected);
        expect(await prisma.book.findMany({ where: { authorId: id } })).to.deep.equal([{ id, authorId: id }]);
      });
    }

    it("keeps the guard under a child's COMMIT, however long that takes", async () => {
      const { prepare, write, block, unblock, commitWaits } = BLOCKED_COMMIT[target.dialect];
      const url = stack.options.url!;
      const [blocker, watcher] = [await openSession(target.dialect, url), await openSession(target.dialect, url)];
      await blocker.run(...prepare);
      const key = await newCounter(stack);
      const peer = await startPeer(stack.options);
      const sale = async () => {
        await increment(stack, key);
        await blocker.run(...block);
        await stack.query(write);
      };
      const call = answerTo(withLockedTransaction(key, () => withTransaction({ propagation: 'REQUIRES_NEW' }, sale)));
      await until("the child's COMMIT waits", async () => Number(await watcher.value(commitWaits)));
      const rival = incrementIn(peer, key, { waitMs: 20_000 });
      const disconnected = stack.prisma.$disconnect();
      await sleep(DISCONNECT_MS + 500);
      await blocker.run(unblock);
      await Promise.allSettled([call, rival, disconnected]).then(() =>
        Promise.all([blocker.close(), watcher.close(), peer.kill()]),
      );
      expect([await rival, await stack.rows.read(key)]).to.deep.equal([1, 2]);
    });

    it('ends although a method with no key waits for it', async () => {
      expect(await answerTo(withTransaction(() => stack.prisma.$disconnect()))).to.equal('UnexpectedRollbackError');
    });
  });
}

describe('$disconnect() on Prisma 6, whose pool then leaves its waiters unanswered', () => {
  it('fails the calls that wait for a connection', async () => {
    const stack = (await openStack({ orm: 'prisma6', dialect: 'postgres', poolSize: 1 })) as Stack & { prisma: Prisma };
    const barrier = new Barrier();
    const holder = answerTo(withLockedTransaction('holder', barrier.pass));
    await barrier.reached;
    const waiters = Promise.all([1, 2, 3, 4].map(() => answerTo(withTransaction(() => {}))));
    await sleep(50);
    await stack.prisma.$disconnect();
    barrier.open();
    expect([await holder, await settlesWithin(waiters, 5000)]).to.deep.equal(['LockLostError', true]);
    await stack.close();
  });
});
