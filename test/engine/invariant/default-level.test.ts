import { expect } from 'chai';
import { withLock, withLockedTransaction } from 'locked-transactional';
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

describeRaces(
  'a level in the options of the DataSource',
  { dialects: ['postgres'], orm: 'typeorm', redis: false },
  (stack) => {
    it('does not apply to a statement outside a transaction', async () => {
      const { options } = dataSourceOf(stack);
      Object.assign(options, { isolationLevel: 'SERIALIZABLE' });
      const ask = () => stack.query("SELECT current_setting('transaction_isolation') AS level");
      const seen = await withLock({ key: await newCounter(stack), guard: true }, ask).finally(() =>
        Reflect.deleteProperty(options, 'isolationLevel'),
      );
      expect(seen).to.deep.equal([{ level: 'read committed' }]);
    });
  },
);
