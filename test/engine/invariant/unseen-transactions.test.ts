import { expect } from 'chai';
import { withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import type { DataSource, QueryRunner } from 'typeorm';
import { Counter } from '../../support/backends/typeorm';
import { answerTo } from '../../support/faults/scene';
import { describeRaces, increment, isBusyFor, newCounter, SERVERS } from '../../support/race';
import { openStack, type Stack } from '../../support/stack';

const dataSourceOf = (stack: Stack) => (stack as Stack & { dataSource: DataSource }).dataSource;

describeRaces(
  "a transaction on the driver's own connection",
  { dialects: SERVERS, orm: 'typeorm', redis: false },
  (stack) => {
    const sendPast = async (runner: QueryRunner, sql: string) => {
      const client = await runner.connect();
      await new Promise((resolve) => client.query(sql, resolve));
    };

    for (const endsInTime of [false, true]) {
      it(
        endsInTime
          ? 'may end inside the locked call that writes in it'
          : 'fails a locked call whose write it has not committed',
        async () => {
          const key = await newCounter(stack);
          const runner = dataSourceOf(stack).createQueryRunner();
          await sendPast(runner, 'BEGIN');
          const answer = await answerTo(
            withLock({ key, guard: true }, async () => {
              await runner.manager.update(Counter, { id: key }, { value: 1 });
              if (endsInTime) await sendPast(runner, 'COMMIT');
            }),
          );
          await sendPast(runner, 'ROLLBACK').finally(() => runner.release());
          expect([answer, await stack.rows.read(key)]).to.deep.equal(
            endsInTime ? ['done', 1] : ['PropagationError', 0],
          );
        },
      );
    }
  },
);

describeRaces(
  'save() with no transaction',
  { dialects: SERVERS, orm: 'typeorm', redis: false, options: () => ({ poolSize: 1 }) },
  (stack) => {
    it("runs like any other statement, on its guard's connection", async () => {
      const key = await newCounter(stack);
      const save = () => dataSourceOf(stack).getRepository(Counter).save({ id: key, value: 1 }, { transaction: false });
      await withLock({ key, guard: true, waitMs: 500 }, save);
      expect(await stack.rows.read(key)).to.equal(1);
    });
  },
);

describeRaces('a locked call', { dialects: ['mariadb', 'mysql'], redis: false }, (stack, peer) => {
  for (const ending of ['COMMIT', 'ROLLBACK']) {
    it(`is refused after a raw ${ending}, until the next BEGIN`, async () => {
      const key = await newCounter(stack);
      const after = (...sql: string[]) =>
        withTransaction(async () => {
          for (const each of sql) await stack.query(each);
          await withLockedTransaction(key, () => increment(stack, key));
        });
      const answers = [await answerTo(after(ending)), await answerTo(after(ending, 'START TRANSACTION'))];
      expect([...answers, await stack.rows.read(key)]).to.deep.equal(['PropagationError', 'done', 1]);
    });
  }

  it("keeps its pool's database in the guard after a USE that precedes the first transaction", async () => {
    const key = await newCounter(stack);
    const moved = await openStack({ ...stack.options, poolSize: 1 });
    await moved.query('USE mysql');
    expect(await withLockedTransaction(key, () => isBusyFor(peer, key)).finally(moved.close)).to.equal(true);
  });
});
