import { expect } from 'chai';
import { configure, withLockedTransaction, withTransaction } from 'locked-transactional';
import { openSession } from '../../sql/raw-session';
import { answerTo } from '../../support/faults/scene';
import { sessionSql } from '../../support/faults/sessions';
import { describeRaces, newCounter, SERVERS } from '../../support/race';
import type { Stack } from '../../support/stack';
import { onOwnConnection } from './support/own-connection';

type Work = () => Promise<unknown>;

const impatient = { dialects: SERVERS, redis: false, options: () => ({ defaults: { waitMs: 200 } }) };
const update = (key: string) => `UPDATE counter SET value = 2 WHERE id = '${key}'`;

const PARENTS = {
  'a transaction': (_key: string, work: Work) => withTransaction(work),
  'a locked call': (key: string, work: Work) => withLockedTransaction(key, work),
};

function isDeadlockIn(stack: Stack, child: string, write: (key: string) => Promise<unknown>) {
  for (const [parent, run] of Object.entries(PARENTS)) {
    it(`is a deadlock in ${child}, inside ${parent} that can still commit`, async () => {
      const key = await newCounter(stack);
      const answer = await run(key, () => stack.rows.update(key, 1).then(() => answerTo(write(key))));
      expect([answer, await stack.rows.read(key)]).to.deep.equal(['DeadlockError', 1]);
    });
  }
}

describeRaces("a wait for a parent's row", impatient, (stack) => {
  it('is a deadlock in a statement of another configuration', async () => {
    const { dialect, url, orm, defaults } = stack.options;
    const second = await require(`../../support/backends/${orm}`).open({ dialect, url, poolSize: 2, guard: true });
    const handle = configure({ name: 'second', database: second.database, defaults });
    const key = await newCounter(stack);
    const answer = await answerTo(
      withTransaction(() => stack.rows.update(key, 1).then(() => second.rows.update(key, 2))),
    );
    await handle.close().then(() => second.close());
    expect([answer, await stack.rows.read(key)]).to.deep.equal(['DeadlockError', 0]);
  });
});

describeRaces("a wait for a parent's lock", { ...impatient, dialects: ['postgres'] }, (stack) => {
  const outside = (sql: string) => withTransaction({ propagation: 'NOT_SUPPORTED' }, () => stack.query(sql));
  isDeadlockIn(stack, 'a block that commits', (key) => outside(`DO $$ BEGIN ${update(key)}; COMMIT; END $$`));
  isDeadlockIn(stack, 'DDL', () => outside('CREATE INDEX ON counter (value)'));
});

describeRaces("a wait of the user's runner for a call's row", { ...impatient, orm: 'typeorm' }, (stack) => {
  isDeadlockIn(stack, 'one statement', (key) => onOwnConnection(stack, (own) => own.query(update(key))));
  isDeadlockIn(stack, 'a transaction', (key) =>
    onOwnConnection(stack, async (own) => {
      await own.startTransaction();
      await own.query(update(key)).finally(() => own.rollbackTransaction());
    }),
  );

  it('is not mistaken for that of another session', async () => {
    const { dialect, url } = stack.options;
    const key = await newCounter(stack);
    const other = await openSession(dialect, url!);
    let blocked!: Promise<unknown>;
    await withTransaction(async () => {
      await stack.rows.update(key, 1);
      blocked = other.run(update(key));
      await onOwnConnection(stack, (own) => own.query(sessionSql(dialect).sleep(1)));
    }).finally(() => blocked.finally(() => other.close()));
    expect(await stack.rows.read(key)).to.equal(2);
  });
});
