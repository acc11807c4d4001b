import { expect } from 'chai';
import { detach, withLockedTransaction, withTransaction } from 'locked-transactional';
import { SelectQueryBuilder, type DataSource } from 'typeorm';
import { dataSourceOf } from '../../engine/invariant/support/own-connection';
import { Counter } from '../../support/backends/typeorm';
import { describeRaces, failureOf, newCounter, refuse, SERVERS } from '../../support/race';
import type { Stack } from '../../support/stack';

describeRaces('a query builder that is older than a locked transaction', { orm: 'typeorm', redis: false }, (stack) => {
  const source = () => (stack as Stack & { dataSource: DataSource }).dataSource;
  const builderOf = (id: string) => source().getRepository(Counter).createQueryBuilder('c').where({ id });
  const setter = (id: string, value: number) =>
    source().createQueryBuilder().update(Counter).set({ value }).where({ id });

  const unrouted = (id: string) =>
    new SelectQueryBuilder<Counter>(source()).select('c').from(Counter, 'c').where({ id });

  for (const [origin, make] of Object.entries({ 'a repository': builderOf, 'its constructor': unrouted })) {
    it(`sees what an earlier call in that transaction has written, if it comes from ${origin}`, async () => {
      const key = await newCounter(stack);
      const early = make(key);
      const sell = () =>
        withLockedTransaction(key, async () => stack.rows.update(key, (await early.clone().getOneOrFail()).value + 1));
      await withTransaction(() => sell().then(sell));
      expect(await stack.rows.read(key)).to.equal(2);
    });
  }

  it('writes in that transaction, also if it asks for one of its own', async () => {
    const key = await newCounter(stack);
    for (const early of [setter(key, 5), setter(key, 5).useTransaction(true)]) {
      const write = async () => (await early.execute(), expect(await stack.rows.read(key)).to.equal(5), refuse());
      expect((await failureOf(withLockedTransaction(key, write))).constructor.name).to.equal('Refused');
      expect(await stack.rows.read(key)).to.equal(0);
    }
  });

  it("leaves the user's runner connected", async () => {
    const key = await newCounter(stack);
    const early = setter(key, 5);
    const transaction = source().createQueryRunner();
    await transaction.startTransaction();
    await withLockedTransaction({ key, transaction }, () => early.execute());
    await transaction.commitTransaction();
    await transaction.release();
    expect(await stack.rows.read(key)).to.equal(5);
  });

  it('stays outside in detach()', async () => {
    const key = await newCounter(stack);
    const early = setter(key, 5);
    let written: Promise<unknown> | undefined;
    await failureOf(withLockedTransaction(key, () => ((written = detach(() => early.execute())), refuse())));
    await written;
    expect(await stack.rows.read(key)).to.equal(5);
  });
});

describeRaces(
  'a query builder of another open transaction',
  { orm: 'typeorm', dialects: SERVERS, redis: false },
  (stack) => {
    it('stays in that one if it has the key', async () => {
      const key = await newCounter(stack);
      const call = withLockedTransaction(key, async () => {
        const early = dataSourceOf(stack).createQueryBuilder().update(Counter).set({ value: 9 }).where({ id: key });
        await withTransaction({ propagation: 'REQUIRES_NEW' }, () => early.execute()).then(refuse);
      });
      expect([(await failureOf(call)).constructor.name, await stack.rows.read(key)]).to.deep.equal(['Refused', 0]);
    });

    it('sees what an earlier call in a locked transaction has written', async () => {
      const key = await newCounter(stack);
      await withTransaction(() => {
        const early = dataSourceOf(stack).getRepository(Counter).createQueryBuilder('c').where({ id: key });
        const sell = () =>
          withLockedTransaction(key, async () =>
            stack.rows.update(key, (await early.clone().getOneOrFail()).value + 1),
          );
        return withTransaction({ propagation: 'REQUIRES_NEW' }, () => sell().then(sell));
      });
      expect(await stack.rows.read(key)).to.equal(2);
    });
  },
);
