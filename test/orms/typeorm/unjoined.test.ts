import { expect } from 'chai';
import { afterCommit, configure, withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import { typeormDatabase } from 'locked-transactional/typeorm';
import { DataSource, type QueryRunner } from 'typeorm';
import { failureOf, increment, newCounter, refuse } from '../../support/race';
import { Counter } from '../../support/backends/typeorm';
import { uniqueKey, useStack } from '../../support/stack';

describe('transactions that a locked call has not joined', () => {
  const stack = useStack<{ dataSource: DataSource }>({ orm: 'typeorm', dialect: 'postgres' });
  let runner: QueryRunner;
  beforeEach(() => (runner = stack.dataSource.createQueryRunner()).startTransaction());
  afterEach(() => runner.release());

  it('refuse its write, also on a runner that an earlier call was given', async () => {
    const key = await newCounter(stack);
    await withLockedTransaction({ key: uniqueKey(), transaction: runner }, () => {});
    const forgetful = withLockedTransaction(key, () => runner.manager.update(Counter, { id: key }, { value: 1 }));
    expect((await failureOf(forgetful)).name).to.equal('PropagationError');
  });

  it('refuse its write through the manager of a suspended one', async () => {
    const key = await newCounter(stack);
    const outer = stack.dataSource.transaction((manager) =>
      withLockedTransaction({ key, propagation: 'REQUIRES_NEW' }, () =>
        manager.update(Counter, { id: key }, { value: 1 }),
      ),
    );
    expect((await failureOf(outer)).name).to.equal('PropagationError');
  });

  for (const lock of [withLock, withLockedTransaction]) {
    it(`fail ${lock.name} when a call beneath it joins one, and writes there without the key`, async () => {
      const key = await newCounter(stack);
      const write = () => increment(stack, key);
      const bare = () => withTransaction({ transaction: runner }, write);
      const underAnotherKey = () => withLockedTransaction({ key: uniqueKey(), transaction: runner }, write);
      for (const joining of [bare, underAnotherKey]) {
        expect(await failureOf(lock(key, joining))).to.include({ name: 'PropagationError', key });
      }
    });
  }

  it('may be read under its key, or written with it, or written and ended', async () => {
    const [first, second] = [await newCounter(stack), await newCounter(stack)];
    await withLock(first, () => withTransaction({ transaction: runner }, () => stack.rows.read(first)));
    await withLock(first, () => withLock({ key: first, transaction: runner }, () => increment(stack, first)));
    await runner.commitTransaction();
    await withLock(second, async () => {
      await runner.startTransaction();
      await withTransaction({ transaction: runner }, () => increment(stack, second));
      await runner.commitTransaction();
    });
    expect([await stack.rows.read(first), await stack.rows.read(second)]).to.deep.equal([1, 1]);
  });

  it('drop its hooks and its failure with a savepoint that was set before it', async () => {
    const log: string[] = [];
    await runner.startTransaction();
    const method = () => (afterCommit(() => log.push('hook')), refuse());
    await failureOf(withLockedTransaction({ key: uniqueKey(), transaction: runner }, method));
    await runner.rollbackTransaction();
    await runner.commitTransaction();
    expect(log).to.deep.equal([]);
  });

  it("take its guard if they are save()'s own", async () => {
    const id = uniqueKey();
    const guards: unknown[] = [];
    const subscriber = {
      afterInsert: async ({ manager }) =>
        guards.push(
          ...(await manager.query("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()")),
        ),
    };
    stack.dataSource.subscribers.push(subscriber);
    await withLock(id, () => stack.dataSource.getRepository(Counter).save({ id, value: 1 }));
    stack.dataSource.subscribers.pop();
    expect(guards).to.have.length(1);
  });

  it("keep it waiting past the pool's query_timeout", async () => {
    const key = uniqueKey();
    const impatient = new DataSource({ type: 'postgres', url: stack.options.url, extra: { query_timeout: 300 } });
    const handle = configure({ name: 'impatient', database: typeormDatabase(await impatient.initialize()) });
    await withLockedTransaction({ key, transaction: runner }, () => {});
    const error = await failureOf(withLockedTransaction({ key, database: 'impatient', waitMs: 700 }, refuse));
    await handle.close();
    await impatient.destroy();
    expect(error.name).to.equal('LockTimeoutError');
  });
});
