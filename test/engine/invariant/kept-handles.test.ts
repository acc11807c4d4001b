import { expect } from 'chai';
import { withLockedTransaction } from 'locked-transactional';
import { answerTo } from '../../support/faults/scene';
import { describeRaces, increment, newCounter, refuse, SERVERS } from '../../support/race';

type Work = () => Promise<unknown>;

const NEST: Record<string, (handle: never, work: Work) => Promise<unknown>> = {
  typeorm: (manager: { transaction(work: Work): Promise<unknown> }, work) => manager.transaction(work),
  prisma: (tx: { $transaction(work: Work): Promise<unknown> }, work) => tx.$transaction(work),
  kysely: (trx: { transaction(): { execute(work: Work): Promise<unknown> } }, work) => trx.transaction().execute(work),
};

for (const orm of ['typeorm', 'prisma', 'drizzle', 'kysely']) {
  describeRaces('the handle of a transaction that has committed', { dialects: SERVERS, orm, redis: false }, (stack) => {
    it('sets a savepoint in the transaction of the code that uses it', async () => {
      const key = await newCounter(stack);
      let handle: unknown;
      await stack.transaction(async (given?: unknown) => void (handle = given));
      const sell = () => (NEST[orm] ?? NEST.typeorm)(handle as never, () => increment(stack, key));
      const answer = await answerTo(withLockedTransaction(key, () => sell().then(refuse)));
      expect([answer, await stack.rows.read(key)]).to.deep.equal([await answerTo(Promise.resolve().then(refuse)), 0]);
    });
  });
}
