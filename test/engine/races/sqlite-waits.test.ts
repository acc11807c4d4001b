// SQLite has one connection for all calls, so work that was given up on must not reach it later.
import { setTimeout as sleep } from 'node:timers/promises';
import Sqlite from 'better-sqlite3';
import { expect } from 'chai';
import { withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import type { Prisma } from '../../orms/prisma/scene';
import { Counter } from '../../support/backends/typeorm';
import { answerTo } from '../../support/faults/scene';
import { Barrier, describeRaces, failureOf, increment, newCounter, refuse } from '../../support/race';
import type { Stack } from '../../support/stack';
import { dataSourceOf } from '../invariant/support/own-connection';

/** Many times the pause between two tries of a COMMIT. */
const TRIES_MS = 100;

describeRaces('a wait on SQLite', { dialects: ['sqlite'], redis: false }, (stack) => {
  it("of a COMMIT for a reader ends with its call, and never commits the next call's work", async () => {
    await stack.query('PRAGMA journal_mode = DELETE');
    const key = await newCounter(stack);
    const reader = new Sqlite(stack.options.url);
    reader.exec('BEGIN; SELECT count(*) FROM counter');
    const first = await answerTo(withLockedTransaction({ key, timeoutMs: 500 }, () => increment(stack, key)));
    const second = withLockedTransaction(key, async () => {
      await increment(stack, key);
      reader.close();
      await sleep(TRIES_MS).then(refuse);
    });
    expect([first, await answerTo(second), await stack.rows.read(key)]).to.deep.equal([
      'CommitUnknownError',
      'Error',
      0,
    ]);
  });

  it('of a write for the connection ends in a refusal, if its key is lost meanwhile', async () => {
    const key = await newCounter(stack);
    const barrier = new Barrier();
    const other = withTransaction({ readOnly: true }, barrier.pass);
    await barrier.reached;
    let written!: Promise<string>;
    await answerTo(withLock({ key, timeoutMs: 100 }, () => (written = answerTo(stack.rows.update(key, 10)))));
    barrier.open();
    await other;
    expect([await written, await stack.rows.read(key)]).to.deep.equal(['LockLostError', 0]);
  });
});

describeRaces("SQLite's own rollback", { dialects: ['sqlite'], orm: 'prisma', redis: false }, (stack) => {
  it('leaves no part of a large request stored', async () => {
    await stack.query(
      "CREATE TRIGGER no_debt BEFORE INSERT ON counter WHEN NEW.value < 0 BEGIN SELECT RAISE(ROLLBACK, 'debt'); END",
    );
    const { prisma } = stack as Stack & { prisma: Prisma };
    const data = Array.from({ length: 2000 }, (_, index) => ({ id: `row ${index}`, value: index - 1 }));
    await failureOf(withLockedTransaction('import', () => prisma.counter.createMany({ data })));
    expect(await prisma.counter.count({ where: { id: { startsWith: 'row ' } } })).to.equal(0);
  });
});

describeRaces("a subscriber's transaction", { dialects: ['sqlite'], orm: 'typeorm', redis: false }, (stack) => {
  it('does not stay open if nobody awaits it', async () => {
    const key = await newCounter(stack);
    const { subscribers, driver } = dataSourceOf(stack);
    const barrier = new Barrier();
    let saved: Promise<string> | undefined;
    subscribers.push({
      afterTransactionCommit: ({ manager }) => (
        (saved ??= answerTo(manager.save(Counter, { id: 'audit', value: 1 }))),
        barrier.reached
      ),
      afterInsert: barrier.pass,
    });
    await withLockedTransaction(key, () => increment(stack, key));
    barrier.open();
    await saved;
    subscribers.splice(0);
    await stack.rows.read(key);
    expect(Reflect.get(driver, 'databaseConnection').inTransaction).to.equal(false);
  });
});

describeRaces("a raw BEGIN on the user's runner", { dialects: ['sqlite'], orm: 'typeorm', redis: false }, (stack) => {
  it('works under a lock after a read through a repository', async () => {
    const key = await newCounter(stack);
    await withLock(key, async () => {
      await stack.rows.read(key);
      const runner = dataSourceOf(stack).createQueryRunner();
      for (const sql of ['BEGIN', `UPDATE counter SET value = 1 WHERE id = '${key}'`, 'COMMIT'])
        await runner.query(sql);
    });
    expect(await stack.rows.read(key)).to.equal(1);
  });
});
