import { expect } from 'chai';
import { withLock } from 'locked-transactional';
import type { DataSource, QueryRunner } from 'typeorm';
import { describeRaces, failureOf, newCounter, SERVERS } from '../../support/race';
import type { Stack } from '../../support/stack';

describeRaces("a write on the user's own runner", { dialects: SERVERS, orm: 'typeorm', redis: false }, (stack) => {
  const newRunner = () => (stack as Stack & { dataSource: DataSource }).dataSource.createQueryRunner();
  const add = (key: string) => `UPDATE counter SET value = value + 1 WHERE id = '${key}'`;
  let runner: QueryRunner;
  beforeEach(() => (runner = newRunner()));
  afterEach(() => runner.release());

  it('is not stored if its lock times out while it waits for a row', async () => {
    const key = await newCounter(stack);
    const blocker = newRunner();
    await blocker.startTransaction();
    await blocker.query(`SELECT value FROM counter WHERE id = '${key}' FOR UPDATE`);
    let write!: Promise<unknown>;
    const call = withLock({ key, guard: true, timeoutMs: 300 }, () => (write = runner.query(add(key))));
    const { name } = await failureOf(call);
    await blocker.rollbackTransaction();
    await blocker.release();
    expect([name, (await failureOf(write)).name]).to.deep.equal(['TransactionTimeoutError', 'LockLostError']);
    expect(await stack.rows.read(key)).to.equal(0);
  });

  it('is not undone by the failure of a parallel one', async () => {
    const key = await newCounter(stack);
    const statements = [add(key), 'UPDATE counter SET nothing = 1', add(key)];
    const results = await withLock(key, () => Promise.allSettled(statements.map((sql) => runner.query(sql))));
    expect(results.map(({ status }) => status)).to.deep.equal(['fulfilled', 'rejected', 'fulfilled']);
    expect(await stack.rows.read(key)).to.equal(2);
  });

  it('is stored before the runner is released', async () => {
    const key = await newCounter(stack);
    await runner.connect();
    await withLock(key, () => Promise.all([runner.query(add(key)), runner.release()]));
    expect(await stack.rows.read(key)).to.equal(1);
  });

  it('stays in a transaction that was begun with SQL', async () => {
    const key = await newCounter(stack);
    await withLock(key, async () => {
      for (const sql of ['BEGIN', add(key), 'ROLLBACK']) await runner.query(sql);
    });
    expect(await stack.rows.read(key)).to.equal(0);
  });
});
