import { expect } from 'chai';
import { withLockedTransaction, withTransaction } from 'locked-transactional';
import { Barrier, describeRaces, failureOf, SERVERS } from '../../support/race';
import { uniqueKey } from '../../support/stack';
import { onOwnConnection } from '../invariant/support/own-connection';

const options = () => ({ poolSize: 2, defaults: { waitMs: 300 } });

for (const orm of ['typeorm', 'pg', 'drizzle', 'kysely']) {
  describeRaces('a child that takes its own connection', { dialects: SERVERS, orm, redis: false, options }, (stack) => {
    it('gets an error from a pool that its parents fill', async () => {
      const barriers = [new Barrier(), new Barrier()];
      const child = () => onOwnConnection(stack, (own) => own.query('SELECT 1'));
      const calls = barriers.map(({ pass }) =>
        withLockedTransaction(uniqueKey(), () =>
          pass().then(() => withTransaction({ propagation: 'NOT_SUPPORTED' }, child)),
        ),
      );
      await Promise.all(barriers.map(({ reached }) => reached));
      for (const barrier of barriers) barrier.open();
      const { name, message } = await failureOf(Promise.all(calls));
      await Promise.allSettled(calls);
      expect([name, message.includes('Enlarge the pool')]).to.deep.equal(['LockTimeoutError', true]);
    });
  });
}
