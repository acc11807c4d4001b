import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'chai';
import { configure, withLockedTransaction, withTransaction } from 'locked-transactional';
import { openSession } from '../../sql/raw-session';
import { answerTo } from '../../support/faults/scene';
import { sessionSql } from '../../support/faults/sessions';
import { describeRaces, newCounter, refuse, SERVERS, throughProxy, untilWaitingForRow } from '../../support/race';
import type { Stack } from '../../support/stack';
import { onOwnConnection } from './support/own-connection';

type Work = () => Promise<unknown>;

const impatient = { dialects: SERVERS, redis: false, options: () => ({ defaults: { waitMs: 200 } }) };
/** Well beyond the time in which a wait is found and ended. */
const LONG_MS = 1200;
/** PostgreSQL's request has the code 1234, 5678. */
const CANCELLATION = new RegExp(`${Buffer.from('04d2162e', 'hex').toString('latin1')}|KILL QUERY`);
const outside = (work: Work) => withTransaction({ propagation: 'NOT_SUPPORTED' }, work);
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
  it('does not hold up the rollback of a child that has thrown meanwhile', async () => {
    const key = await newCounter(stack);
    const child = () => Promise.all([stack.rows.update(key, 2), untilWaitingForRow(stack).then(refuse)]);
    const answer = await withLockedTransaction(key, async () => {
      await stack.rows.update(key, 1);
      return answerTo(withTransaction({ propagation: 'REQUIRES_NEW' }, child));
    });
    expect([answer, await stack.rows.read(key)]).to.deep.equal(['Error', 1]);
  });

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
  const send = (sql: string) => outside(() => stack.query(sql));
  isDeadlockIn(stack, 'a block that commits', (key) => send(`DO $$ BEGIN ${update(key)}; COMMIT; END $$`));
  isDeadlockIn(stack, 'DDL', () => send('CREATE INDEX ON counter (value)'));

  it('goes on in DDL that would leave an invalid index', async () => {
    await stack.query('CREATE TABLE indexed (id int)');
    let built!: Promise<string>;
    await withTransaction(async () => {
      await stack.query('INSERT INTO indexed VALUES (1)');
      built = answerTo(send('CREATE INDEX CONCURRENTLY ON indexed (id)'));
      await sleep(LONG_MS);
    });
    expect(await built).to.equal('done');
    await stack.query('DROP TABLE indexed');
  });
});

for (const orm of ['typeorm', 'pg']) {
  describeRaces("a wait for a parent's table", { ...impatient, dialects: ['postgres'], orm }, (stack) => {
    it("is a deadlock in a read on the user's own connection", async () => {
      const read = () => outside(() => onOwnConnection(stack, (own) => own.query('SELECT * FROM counter')));
      const call = withTransaction(() => stack.query('LOCK TABLE counter').then(read));
      expect(await answerTo(call)).to.equal('DeadlockError');
    });
  });
}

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

  it('is blamed on the statement that waits, and not on one that is queued behind it', async () => {
    const [key, free] = [await newCounter(stack), await newCounter(stack)];
    const statements = [sessionSql(stack.options.dialect).sleep(0.3), update(key), update(free)];
    const sendAll = () =>
      onOwnConnection(stack, (own) => Promise.all(statements.map((sql) => answerTo(own.query(sql)))));
    const answers = await withTransaction(() => stack.rows.update(key, 1).then(sendAll));
    expect(answers).to.deep.equal(['done', 'DeadlockError', 'done']);
  });

  it('is not answered while its cancellation could still hit the next statement', () =>
    throughProxy(stack, async (proxied, proxy) => {
      const key = await newCounter(proxied);
      const held = proxy.once('up', CANCELLATION, 'hold');
      let answer!: Promise<string>;
      await withTransaction(async () => {
        await proxied.rows.update(key, 1);
        answer = answerTo(onOwnConnection(proxied, (own) => own.query(update(key))));
        await held;
      });
      expect(await Promise.race([answer, sleep(LONG_MS, 'waiting')])).to.equal('waiting');
      proxy.restore();
      expect(await answer).to.equal('done');
    }));
});
