import { expect } from 'chai';
import { withLock } from 'locked-transactional';
import type { DataSource, QueryRunner } from 'typeorm';
import { describeRaces, failureOf, newCounter, SERVERS, until } from '../../support/race';
import type { Stack } from '../../support/stack';

describeRaces("writes on the user's own runner", { dialects: SERVERS, orm: 'typeorm', redis: false }, (stack) => {
  const newRunner = () => (stack as Stack & { dataSource: DataSource }).dataSource.createQueryRunner();
  const add = (key: string) => `UPDATE counter SET value = value + 1 WHERE id = '${key}'`;
  let runner: QueryRunner;
  beforeEach(() => (runner = newRunner()));
  afterEach(() => runner.release());

  it('are cancelled if their lock times out while they wait for a row', async () => {
    const key = await newCounter(stack);
    const blocker = newRunner();
    await blocker.startTransaction();
    await blocker.query(`SELECT value FROM counter WHERE id = '${key}' FOR UPDATE`);
    let outcomes: PromiseSettledResult<unknown>[] | undefined;
    const write = async () => (outcomes = await Promise.allSettled([runner.query(add(key)), runner.query(add(key))]));
    try {
      const call = withLock({ key, guard: true, timeoutMs: 300 }, write);
      expect((await failureOf(call)).name).to.equal('TransactionTimeoutError');
      await until('both writes have ended', () => outcomes);
    } finally {
      await blocker.rollbackTransaction();
      await blocker.release();
    }
    expect(outcomes!.map((each) => 'reason' in each && each.reason.name)).to.eql(Array(2).fill('LockLostError'));
    expect(await stack.rows.read(key)).to.equal(0);
    await runner.query(add(key));
    expect(await stack.rows.read(key)).to.equal(1);
  });
});
