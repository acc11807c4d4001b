import { expect } from 'chai';
import { detach, withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import type { QueryRunner } from 'typeorm';
import { answerTo } from '../../support/faults/scene';
import { Barrier, describeRaces, increment, newCounter, SERVERS } from '../../support/race';
import type { Stack } from '../../support/stack';
import { onOwnConnection } from './support/own-connection';

const MYSQL = { dialects: SERVERS.filter((each) => each !== 'postgres'), redis: false };
const RESTART = 'CALL restart_transaction()';

async function createRestart({ query }: Stack): Promise<void> {
  await query('CREATE PROCEDURE IF NOT EXISTS restart_transaction() BEGIN COMMIT; START TRANSACTION; END');
}

function sellElsewhere(stack: Stack, key: string): Promise<number> {
  return detach(() => withLockedTransaction(key, () => increment(stack, key)));
}

for (const orm of ['typeorm', 'prisma']) {
  describeRaces('SQL that ends or begins a transaction', { dialects: SERVERS, orm, redis: false }, (stack) => {
    it('is refused beside a locked call', async () => {
      const key = await newCounter(stack);
      const barrier = new Barrier();
      const answer = await withTransaction(async () => {
        const sale = withLockedTransaction(key, () => increment(stack, key).then(barrier.pass));
        await barrier.reached;
        return answerTo(stack.query('ROLLBACK')).finally(() => (barrier.open(), sale));
      });
      expect([answer, await stack.rows.read(key)]).to.deep.equal(['PropagationError', 1]);
    });

    it('does not hide that the level has changed', async () => {
      const isPostgres = stack.options.dialect === 'postgres';
      if (!isPostgres) await createRestart(stack);
      for (const sql of isPostgres ? ['BEGIN ISOLATION LEVEL REPEATABLE READ'] : ['START TRANSACTION', RESTART]) {
        const key = await newCounter(stack);
        const call = withTransaction(async () => {
          await stack.query(sql).then(() => stack.rows.read(key));
          await sellElsewhere(stack, key);
          await withLockedTransaction(key, () => increment(stack, key));
        });
        expect(await answerTo(call), sql).to.equal('StaleSnapshotError');
      }
    });
  });
}

describeRaces('a runner whose READ COMMITTED no longer holds', { ...MYSQL, orm: 'typeorm' }, (stack) => {
  before(() => createRestart(stack));
  const BEGINNINGS: Record<string, (runner: QueryRunner) => Promise<unknown>> = {
    'a procedure': (runner) => runner.startTransaction('READ COMMITTED').then(() => runner.query(RESTART)),
    'a statement that used the level up': async (runner) => {
      await runner.query('SET TRANSACTION ISOLATION LEVEL READ COMMITTED');
      await runner.query('SELECT count(*) FROM counter').then(() => runner.startTransaction());
    },
  };
  for (const [cause, begin] of Object.entries(BEGINNINGS)) {
    it(`takes no key behind its snapshot, after ${cause}`, async () => {
      const key = await newCounter(stack);
      const answer = await onOwnConnection(stack, async (runner) => {
        await begin(runner).then(() => runner.query('SELECT count(*) FROM counter'));
        await sellElsewhere(stack, key);
        return answerTo(withLock({ key, transaction: runner }, () => increment(stack, key)));
      });
      expect(answer).to.equal('StaleSnapshotError');
    });
  }
});

describeRaces('completion_type CHAIN', { ...MYSQL, options: () => ({ poolSize: 1 }) }, (stack) => {
  it('leaves no transaction on a pooled connection', async () => {
    const key = await newCounter(stack);
    await withLockedTransaction(key, () => stack.query("SET SESSION completion_type = 'CHAIN'"));
    // The server refuses this in an open transaction.
    expect(await answerTo(withTransaction({ isolation: 'SERIALIZABLE' }, () => increment(stack, key)))).to.equal(
      'done',
    );
  });
});
