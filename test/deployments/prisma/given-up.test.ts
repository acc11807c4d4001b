// A client that hides its connections cannot be interrupted, so its rollback must not land inside other work.
import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'chai';
import { withLockedTransaction, withTransaction } from 'locked-transactional';
import type { Prisma } from '../../orms/prisma/scene';
import { openSession } from '../../sql/raw-session';
import { answerTo } from '../../support/faults/scene';
import { increment, newCounter, throughProxy } from '../../support/race';
import { uniqueKey, useStack } from '../../support/stack';

describe('a Prisma client that hides its connections, after a timeout', () => {
  const stack = useStack<{ prisma: Prisma }>({ orm: 'prisma-foreign', dialect: 'postgres' });

  it('stores nothing of a nested write that was waiting for a row', async () => {
    const { prisma } = stack;
    const blocker = await openSession('postgres', stack.options.url!);
    await blocker.run(
      'CREATE TABLE IF NOT EXISTS prisma_author (id varchar(191) PRIMARY KEY)',
      'CREATE TABLE IF NOT EXISTS prisma_book (id varchar(191) PRIMARY KEY, author_id varchar(191) NOT NULL)',
    );
    const [id, old] = [uniqueKey(), uniqueKey()];
    await prisma.author.create({ data: { id, books: { create: { id: old } } } });
    await blocker.run('BEGIN', `SELECT id FROM prisma_book WHERE id = '${old}' FOR UPDATE`);
    const data = { books: { deleteMany: {}, create: { id: uniqueKey() } } };
    let request!: Promise<string>;
    const replace = () => (request = answerTo(prisma.author.update({ where: { id }, data })));
    const answer = await answerTo(withLockedTransaction({ key: id, timeoutMs: 500 }, replace));
    await blocker.close();
    await request;
    const books = await withLockedTransaction(id, () =>
      stack.query(`SELECT id FROM prisma_book WHERE author_id = '${id}'`),
    );
    expect([answer, books]).to.deep.equal(['TransactionTimeoutError', [{ id: old }]]);
  });

  it('writes no receipt for work that it has rolled back', () =>
    throughProxy(stack, async (proxied, proxy) => {
      await proxied.handle.createTables();
      const key = await newCounter(proxied);
      await withTransaction({ confirmCommit: true }, () => increment(proxied, key));
      const stall = () => increment(proxied, key).then(() => proxy.hold());
      const answer = answerTo(withTransaction({ confirmCommit: true, timeoutMs: 500 }, stall));
      // Until the call has given up on its COMMIT.
      await sleep(2000);
      proxy.restore();
      const stored = (await answer) === 'done' ? 2 : 1;
      expect(await proxied.rows.read(key)).to.equal(stored);
    }));
});
