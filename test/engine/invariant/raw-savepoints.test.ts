import { expect } from 'chai';
import { afterCommit, withLockedTransaction, withTransaction } from 'locked-transactional';
import { answerTo } from '../../support/faults/scene';
import { Barrier, describeRaces, increment, newCounter, SERVERS } from '../../support/race';
import { dataSourceOf } from './support/own-connection';

describeRaces('a savepoint that is set with SQL', { redis: false }, (stack) => {
  for (const order of ['before', 'inside', 'between two rollbacks to', 'after']) {
    it(`never undoes a parallel call's write in silence, if that comes ${order} it`, async () => {
      const key = await newCounter(stack);
      const barrier = new Barrier();
      const call = withTransaction(async () => {
        const sibling = withLockedTransaction(key, () => barrier.pass().then(() => increment(stack, key)));
        const letSiblingRun = (at: string) => at === order && (barrier.open(), sibling);
        await barrier.reached;
        await letSiblingRun('before');
        await stack.query('SAVEPOINT Step');
        await letSiblingRun('inside');
        await stack.query('ROLLBACK TO step');
        await letSiblingRun('between two rollbacks to');
        await stack.query('ROLLBACK TO SAVEPOINT step;');
        await letSiblingRun('after');
        await stack.query('RELEASE SAVEPOINT step');
      });
      expect([await answerTo(call), await stack.rows.read(key)]).to.deep.equal(
        order === 'before' || order === 'after' ? ['done', 1] : ['UnexpectedRollbackError', 0],
      );
    });
  }

  it('never undoes in silence a call that starts before SAVEPOINT is answered', async () => {
    const key = await newCounter(stack);
    const sold = new Barrier();
    const step = () =>
      stack
        .query('SAVEPOINT step')
        .then(sold.pass)
        .then(() => stack.query('ROLLBACK TO SAVEPOINT step'));
    const sell = () =>
      withLockedTransaction(key, () => sold.reached.then(() => increment(stack, key))).finally(() => sold.open());
    const call = withTransaction(() => Promise.all([step(), sell()]));
    expect([await answerTo(call), await stack.rows.read(key)]).to.deep.equal(['UnexpectedRollbackError', 0]);
  });

  it('drops the hooks of the work that it undoes, and no others', async () => {
    const key = await newCounter(stack);
    const heard: string[] = [];
    const sell = (name: string) =>
      withLockedTransaction(key, () => increment(stack, key).then(() => afterCommit(() => heard.push(name))));
    await withTransaction(async () => {
      await sell('before');
      await stack.query('SAVEPOINT step');
      await sell('undone');
      await stack.query('ROLLBACK TO SAVEPOINT step');
      await sell('after');
    });
    expect([heard, await stack.rows.read(key)]).to.deep.equal([['before', 'after'], 2]);
  });

  it('does not part a running call from its idempotency record', async () => {
    await stack.handle.createTables();
    const key = await newCounter(stack);
    const barrier = new Barrier();
    const call = withTransaction(async () => {
      await stack.query('SAVEPOINT step');
      const pay = withLockedTransaction({ key, idempotencyKey: key }, () =>
        barrier.pass().then(() => increment(stack, key)),
      );
      await barrier.reached;
      await stack.query('ROLLBACK TO SAVEPOINT step');
      barrier.open();
      await pay;
    });
    expect([await answerTo(call), await stack.rows.read(key)]).to.deep.equal(['UnexpectedRollbackError', 0]);
  });
});

describeRaces('a rollback to a savepoint that is set with SQL', { dialects: SERVERS, redis: false }, (stack) => {
  const send = async (...statements: string[]) => {
    for (const sql of statements) await stack.query(sql);
  };
  const MANY = Array.from({ length: 40 }, (_, index) => `SAVEPOINT step_${index}`);

  /** A sibling sends its SQL around a sale, inside the savepoint of its caller. */
  async function undoSibling(set: string[], before: string[]) {
    const key = await newCounter(stack);
    const barrier = new Barrier();
    const call = withTransaction(async () => {
      const sibling = withLockedTransaction(key, async () => {
        await barrier.pass().then(() => send(...before));
        await increment(stack, key);
      });
      await barrier.reached.then(() => send(...set));
      barrier.open();
      await sibling.then(() => send('ROLLBACK TO SAVEPOINT step'));
    });
    expect([await answerTo(call), await stack.rows.read(key)]).to.deep.equal(['UnexpectedRollbackError', 0]);
  }

  it("notices a sibling's write behind many other savepoints", () => undoSibling([...MANY, 'SAVEPOINT step'], MANY));

  it('notices it if the SQL has a comment', () => undoSibling(["SAVEPOINT step /* route='/sell' */"], []));

  it('may pass a loop of savepoints around joined calls', async () => {
    const key = await newCounter(stack);
    await withLockedTransaction(key, async () => {
      await increment(stack, key).then(() => send('SAVEPOINT whole'));
      for (let round = 0; round < MANY.length; round += 1)
        await send('SAVEPOINT item').then(() => withTransaction(() => increment(stack, key)));
      await send('ROLLBACK TO SAVEPOINT whole');
    });
    expect(await stack.rows.read(key)).to.equal(1);
  });

  it('may pass many savepoints of the same method', async () => {
    const key = await newCounter(stack);
    await withLockedTransaction(key, async () => {
      await increment(stack, key).then(() => send('SAVEPOINT step', ...MANY));
      await increment(stack, key).then(() => send('ROLLBACK TO SAVEPOINT step'));
    });
    expect(await stack.rows.read(key)).to.equal(1);
  });
});

describeRaces('savepoints that share a name', { dialects: ['postgres'], redis: false }, (stack) => {
  const runner = () => dataSourceOf(stack).manager.queryRunner!;
  const WAYS = {
    SQL: { set: () => stack.query('SAVEPOINT step'), undo: () => stack.query('ROLLBACK TO SAVEPOINT step') },
    TypeORM: { set: () => runner().startTransaction(), undo: () => runner().rollbackTransaction() },
  };

  it("never undo a sibling's write in silence", async () => {
    const key = await newCounter(stack);
    const barrier = new Barrier();
    const call = withTransaction(async () => {
      const sibling = withLockedTransaction(key, async () => {
        await barrier.pass().then(WAYS.SQL.set);
        await increment(stack, key).then(() => stack.query('RELEASE SAVEPOINT step'));
      });
      await barrier.reached.then(WAYS.SQL.set);
      barrier.open();
      await sibling.then(WAYS.SQL.undo);
    });
    expect([await answerTo(call), await stack.rows.read(key)]).to.deep.equal(['UnexpectedRollbackError', 0]);
  });

  it("never undo an earlier write in silence, once a sibling's release has taken the newer one", async () => {
    const key = await newCounter(stack);
    const { set, undo } = dataSourceOf(stack) ? WAYS.TypeORM : WAYS.SQL;
    const [selling, nested] = [new Barrier(), new Barrier()];
    const call = withTransaction(async () => {
      const sale = withLockedTransaction(key, () => selling.pass().then(() => increment(stack, key)));
      await selling.reached
        .then(set)
        .then(undo)
        .then(() => selling.open());
      await sale;
      const sibling = withTransaction({ propagation: 'NESTED' }, nested.pass);
      await nested.reached.then(set).then(() => nested.open());
      await sibling.then(undo);
    });
    expect([await answerTo(call), await stack.rows.read(key)]).to.deep.equal(['UnexpectedRollbackError', 0]);
  });
});
