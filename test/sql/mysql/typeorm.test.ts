import { expect } from 'chai';
import { withLockedTransaction } from 'locked-transactional';
import type { DataSource } from 'typeorm';
import { Counter } from '../../support/backends/typeorm';
import { describeStack, uniqueKey, useStack } from '../../support/stack';
import { failureOf, mysqlTargets, useOutsider } from './support';

for (const target of mysqlTargets.filter(({ orm }) => orm === 'typeorm')) {
  describe(`TypeORM's runners and streams: ${describeStack(target)}`, () => {
    const stack = useStack<{ dataSource: DataSource }>(target);
    const outsider = useOutsider(stack);

    for (const [level, outcome] of [
      ['READ COMMITTED', 'guarded'],
      [undefined, 'StaleSnapshotError'],
    ] as const) {
      it(`knows the level of a transaction started by hand at ${level ?? 'the default'}`, async () => {
        const key = uniqueKey();
        const transaction = stack.dataSource.createQueryRunner();
        await transaction.startTransaction(level);
        await transaction.manager.count(Counter);
        const seen = await withLockedTransaction({ key, transaction }, async () => {}).then(
          async () => (await outsider.holder(key)) && 'guarded',
          (error) => error.name,
        );
        await transaction.release();
        expect([seen, await outsider.holder(key)]).to.deep.equal([outcome, null]);
      });
    }

    it('streams its own writes, and rolls back past a stream that it abandons', async () => {
      const key = uniqueKey();
      const open = () =>
        stack.dataSource
          .createQueryBuilder(Counter, 'c')
          .where('c.id LIKE :ids', { ids: `${key}%` })
          .stream();
      const error = await failureOf(
        withLockedTransaction(key, async () => {
          await stack.dataSource.manager.insert(
            Counter,
            Array.from({ length: 3000 }, (_, value) => ({ id: `${key}:${value}`, value })),
          );
          const { length } = await (await open()).toArray();
          await open();
          throw new Error(`Read ${length}.`);
        }),
      );
      expect([error.message, await stack.rows.read(`${key}:0`), await outsider.holder(key)]).to.deep.equal([
        'Read 3000.',
        undefined,
        null,
      ]);
    });
  });
}
