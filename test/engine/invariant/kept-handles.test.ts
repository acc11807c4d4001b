import { expect } from 'chai';
import { sql } from 'drizzle-orm';
import { CompiledQuery } from 'kysely';
import { detach, withLockedTransaction, withTransaction } from 'locked-transactional';
import { Counter } from '../../support/backends/typeorm';
import { answerTo } from '../../support/faults/scene';
import { describeRaces, increment, newCounter, refuse, SERVERS } from '../../support/race';

type Work = () => Promise<unknown>;
// eslint-disable-next-line @typescript-eslint/no-explicit-any
type Handle = any;
type Write = (handle: Handle, id: string) => () => Promise<unknown>;

const NEST: Record<string, (handle: Handle, work: Work) => Promise<unknown>> = {
  typeorm: (manager, work) => manager.transaction(work),
  prisma: (tx, work) => tx.$transaction(work),
  drizzle: (tx, work) => tx.transaction(work),
  kysely: (trx, work) => trx.transaction().execute(work),
};

const setTo9 = (id: string) => `UPDATE counter SET value = 9 WHERE id = '${id}'`;

/** The outer function runs in the savepoint, and the inner one is the callback. */
const WRITES: Record<string, Record<string, Write>> = {
  typeorm: {
    query: (manager, id) => () => manager.query(setTo9(id)),
    save: (manager, id) => () => manager.save(Counter, { id, value: 9 }),
    repository: (manager, id) => {
      const counters = manager.getRepository(Counter);
      return () => counters.createQueryBuilder().update().set({ value: 9 }).where({ id }).execute();
    },
  },
  prisma: { query: (tx, id) => async () => await tx.$executeRawUnsafe(setTo9(id)) },
  drizzle: { query: (tx, id) => async () => await tx.execute(sql.raw(setTo9(id))) },
  kysely: { query: (trx, id) => () => trx.executeQuery(CompiledQuery.raw(setTo9(id))) },
};

for (const orm of Object.keys(NEST)) {
  describeRaces('a handle that is kept', { dialects: SERVERS, orm, redis: false }, (stack) => {
    it('sets a savepoint in the transaction of the code that uses it, after its own has committed', async () => {
      const key = await newCounter(stack);
      let handle: unknown;
      await stack.transaction(async (given?: unknown) => void (handle = given));
      const sell = () => NEST[orm](handle, () => increment(stack, key));
      const answer = await answerTo(withLockedTransaction(key, () => sell().then(refuse)));
      expect([answer, await stack.rows.read(key)]).to.deep.equal([await answerTo(Promise.resolve().then(refuse)), 0]);
    });

    const nested: Write = (handle, id) => () => NEST[orm](handle, () => stack.rows.update(id, 9));
    for (const [name, write] of Object.entries({ ...WRITES[orm], transaction: nested })) {
      const useAfterSavepoint = async (ending: () => unknown) => {
        const key = await newCounter(stack);
        const answer = await withLockedTransaction(key, async () => {
          let callback!: Work;
          await answerTo(stack.transaction(async (given?: unknown) => ((callback = write(given, key)), ending())));
          await increment(stack, key);
          return answerTo(detach(callback));
        });
        return [answer, await stack.rows.read(key)];
      };

      it(`refuses a callback with no context once its savepoint is undone: ${name}`, async () => {
        expect(await useAfterSavepoint(refuse)).to.deep.equal(['TransactionEndedError', 1]);
      });

      it(`counts a child's use as part of the savepoint that it came from: ${name}`, async () => {
        const [key, other] = [await newCounter(stack), await newCounter(stack)];
        const inChild = (given?: unknown) => withTransaction({ propagation: 'NOT_SUPPORTED' }, write(given, other));
        const answer = await withLockedTransaction(key, async () => {
          await increment(stack, key);
          return answerTo(stack.transaction((given?: unknown) => inChild(given).then(refuse)));
        });
        expect([answer, await stack.rows.read(key), await stack.rows.read(other)]).to.deep.equal([
          await answerTo(Promise.resolve().then(refuse)),
          1,
          0,
        ]);
      });

      it(`serves that callback once its savepoint is released: ${name}`, async () => {
        expect(await useAfterSavepoint(() => {})).to.deep.equal(['done', 9]);
      });
    }
  });
}
