import { expect } from 'chai';
import { withLockedTransaction } from 'locked-transactional';
import { dataSourceOf } from './support/own-connection';
import { describeRaces, increment, newCounter } from '../../support/race';

describeRaces(
  'a level in the options of the DataSource',
  { dialects: ['mariadb', 'mysql'], orm: 'typeorm', redis: false },
  (stack) => {
    it('counts for a hand-started transaction only if TypeORM has applied it', async () => {
      const key = await newCounter(stack);
      const dataSource = dataSourceOf(stack);
      const transaction = dataSource.createQueryRunner();
      Object.assign(dataSource.options, { isolationLevel: 'READ COMMITTED' });
      await transaction.startTransaction().finally(() => Reflect.deleteProperty(dataSource.options, 'isolationLevel'));
      await transaction.query('SELECT count(*) FROM counter');
      await withLockedTransaction(key, () => increment(stack, key));
      const seen = await withLockedTransaction({ key, transaction }, () => stack.rows.read(key)).catch(
        ({ name }) => name,
      );
      await transaction.release();
      expect(seen).to.equal(process.env.PEERS ? 'StaleSnapshotError' : 1);
    });
  },
);
