import { expect } from 'chai';
import { withLockedTransaction } from 'locked-transactional';
import { openSession } from '../../sql/raw-session';
import { answerTo } from '../../support/faults/scene';
import { Barrier, describeRaces, newCounter, until } from '../../support/race';
import { asVictim, LOCK_ALL } from './support/deadlock';
import { dataSourceOf } from './support/own-connection';

const TITLE = "a statement that is queued in the driver at InnoDB's own rollback";
const setTo = (value: number, key: string) => `UPDATE counter SET value = ${value} WHERE id = '${key}'`;

describeRaces(TITLE, { dialects: ['mariadb', 'mysql'], orm: 'typeorm', redis: false }, (stack) => {
  const connect = () => dataSourceOf(stack).manager.queryRunner!.connect();

  for (const [first, second] of [
    ['driver', 'driver'],
    ['driver', 'ORM'],
  ] as const) {
    it(`stores nothing: the ${second}'s behind the ${first}'s`, async () => {
      const method = async (key: string) => {
        const driver = (await connect()).promise();
        const send = { driver: (sql: string) => driver.query(sql), ORM: stack.query };
        await Promise.allSettled([send[first](LOCK_ALL), send[second](setTo(9, key))]);
      };
      const [answer, stored] = await asVictim(stack, (key) => withLockedTransaction(key, () => method(key)));
      expect([answer, stored]).to.deep.equal(['UnexpectedRollbackError', 0]);
    });
  }

  it('keeps the values that it was given, and its prepared statement', async () => {
    const key = await newCounter(stack);
    const add = `UPDATE counter SET value = value + ? WHERE id = '${key}'`;
    await withLockedTransaction(key, async () => {
      const driver = (await connect()).promise();
      const prepared = await driver.prepare(add);
      const values = [0];
      const sent = [1, 10, 100].map((amount) => ((values[0] = amount), driver.query(add, values)));
      await Promise.all([...sent, prepared.execute([1000]), prepared.close()]);
    });
    expect(await stack.rows.read(key)).to.equal(1111);
  });

  it('is not overtaken by a stream', async () => {
    const key = await newCounter(stack);
    const seen = await withLockedTransaction(key, async () => {
      const driver = await connect();
      for (const value of [1, 2]) driver.query(setTo(value, key), () => {});
      return driver.query(`SELECT value FROM counter WHERE id = '${key}'`).stream().toArray();
    });
    expect([seen, await stack.rows.read(key)]).to.deep.equal([[{ value: 2 }], 2]);
  });
});

describeRaces(TITLE, { dialects: ['mariadb', 'mysql'], orm: 'prisma', redis: false }, (stack) => {
  it('stores no part of a createMany that Prisma has split', async () => {
    const key = await newCounter(stack);
    const rival = await openSession(stack.options.dialect, stack.options.url!);
    const ballast = Array.from({ length: 200 }, (_, index) => `('rival ${key} ${index}', 0)`);
    await rival.run('BEGIN', `INSERT INTO counter VALUES ${ballast.join()}, ('${key} 0', 0)`);
    // More than the 65,535 parameters of one statement.
    const data = Array.from({ length: 33_000 }, (_, index) => ({ id: `${key} ${index}`, value: 1 }));
    const updated = new Barrier();
    const answer = answerTo(
      withLockedTransaction(key, async () => {
        await stack.rows.update(key, 1);
        void updated.pass();
        await stack.prisma.counter.createMany({ data });
      }),
    );
    await updated.reached;
    const inserting = "SELECT count(*) FROM information_schema.processlist WHERE info LIKE 'INSERT INTO %counter%'";
    await until('the first part has been sent', async () => Number(await rival.value(inserting)) > 0);
    await rival.run(setTo(0, key), 'ROLLBACK').finally(() => rival.close());
    expect([await answer, await stack.rows.read(`${key} 32999`)]).to.deep.equal([
      'PrismaClientKnownRequestError',
      undefined,
    ]);
  });
});
