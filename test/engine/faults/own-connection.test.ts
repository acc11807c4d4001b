import { expect } from 'chai';
import { withLockedTransaction, withTransaction } from 'locked-transactional';
import { Barrier, describeRaces, failureOf, SERVERS } from '../../support/race';
import { uniqueKey } from '../../support/stack';
import { onOwnConnection } from '../invariant/support/own-connection';

const options = () => ({ poolSize: 2, defaults: { waitMs: 300 } });
const parents = {
  locked: (work: () => Promise<unknown>) => withLockedTransaction(uniqueKey(), work),
  unlocked: (work: () => Promise<unknown>) => withTransaction(work),
};

async function expectErrorFromFullPool(parent: typeof parents.locked, child: () => Promise<unknown>) {
  const barriers = [new Barrier(), new Barrier()];
  const calls = barriers.map(({ pass }) =>
    parent(() => pass().then(() => withTransaction({ propagation: 'NOT_SUPPORTED' }, child))),
  );
  await Promise.all(barriers.map(({ reached }) => reached));
  for (const barrier of barriers) barrier.open();
  const { name, message } = await failureOf(Promise.all(calls));
  await Promise.allSettled(calls);
  expect([name, message.includes('Enlarge the pool')]).to.deep.equal(['LockTimeoutError', true]);
}

for (const orm of ['typeorm', 'pg', 'drizzle', 'kysely']) {
  describeRaces(
    'a child in a pool that its parents fill',
    { dialects: SERVERS, orm, redis: false, options },
    (stack) => {
      for (const [kind, parent] of Object.entries(parents)) {
        it(`gets an error when it takes its own connection, under ${kind} parents`, () =>
          expectErrorFromFullPool(parent, () => onOwnConnection(stack, (own) => own.query('SELECT 1'))));
      }

      it('gets an error for SQL that fits in no transaction', () => {
        const sql = stack.options.dialect === 'postgres' ? 'VACUUM counter' : 'ANALYZE TABLE counter';
        return expectErrorFromFullPool(parents.unlocked, () => stack.query(sql));
      });
    },
  );
}
