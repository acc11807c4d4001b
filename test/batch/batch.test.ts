import { expect } from 'chai';
import { afterCommit, afterRollback, withLockedTransaction, withTransaction } from 'locked-transactional';
import {
  Barrier,
  describeRaces,
  failureOf,
  increment,
  newCounter,
  queued,
  refuse,
  throughProxy,
} from '../support/race';

describeRaces('batches', { dialects: ['postgres'] }, (stack, peer) => {
  const transactionId = async () => (await stack.query('SELECT txid_current()::text AS id'))[0].id;

  it('share a commit, up to 32 calls', async () => {
    const ids = await Promise.all(await queued(await newCounter(stack), Array(70).fill(transactionId)));
    const sizes = [...new Set(ids)].map((id) => ids.filter((each) => each === id).length);
    expect(Math.max(...sizes)).to.be.within(2, 32);
  });

  it('lose nothing beside another process', async () => {
    const key = await newCounter(stack);
    const there = peer.run(async ({ withLockedTransaction, rows }, key) => {
      const member = async () => rows.update(key, (await rows.read(key))! + 1);
      await Promise.all(Array.from({ length: 100 }, () => withLockedTransaction({ key, batch: true }, member)));
    }, key);
    await Promise.all([
      there,
      ...(await queued(
        key,
        Array(100).fill(() => increment(stack, key)),
      )),
    ]);
    expect(await stack.rows.read(key)).to.equal(200);
  });

  it('answer nobody before the commit, and everybody with its failure', async () => {
    const key = await newCounter(stack);
    const log: string[] = [];
    const breakCommit = async () => {
      await stack.query('CREATE TEMPORARY TABLE once (id integer UNIQUE DEFERRABLE INITIALLY DEFERRED)');
      await stack.query('INSERT INTO once VALUES (1), (1)');
    };
    // Neither of the first two sends a statement, so neither can be slow enough to end the batch.
    const members = [async () => afterCommit(() => log.push('hook')), refuse, breakCommit];
    const errors = await Promise.all((await queued(key, members)).map(failureOf));
    expect(new Set(errors).size).to.equal(1);
    expect(errors[0].message).to.match(/unique/i);
    expect(log).to.deep.equal([]);
  });

  it("keep a member's stray work out of the next member", async () => {
    const key = await newCounter(stack);
    const secondHasRead = new Barrier();
    let stray: Promise<unknown> | undefined;
    const first = async () => {
      stray = secondHasRead.reached.then(() => withLockedTransaction(key, () => increment(stack, key)));
    };
    const second = async () => {
      const seen = (await stack.rows.read(key))!;
      void secondHasRead.pass();
      // Statements run in order, so a stray that had joined would be done after these.
      for (let turn = 0; turn < 4; turn += 1) await stack.query('SELECT 1 AS one');
      await stack.rows.update(key, seen + 1);
    };
    await Promise.all(await queued(key, [first, second]));
    await stray;
    expect(await stack.rows.read(key)).to.equal(2);
  });

  it("undo a member alone whose savepoint took a sibling's write with it", async () => {
    const key = await newCounter(stack);
    const overlapping = async () => {
      const inside = new Barrier();
      const nested = failureOf(withTransaction({ propagation: 'NESTED' }, () => inside.pass().then(refuse)));
      await inside.reached.then(() => increment(stack, key)).then(() => inside.open());
      await nested;
    };
    const [first, second] = await queued<unknown>(key, [async () => 'done', overlapping]);
    expect([await first, (await failureOf(second)).name]).to.deep.equal(['done', 'UnexpectedRollbackError']);
    expect(await stack.rows.read(key)).to.equal(0);
  });

  it('run the rollback hooks of a savepoint that was open when its member threw', async () => {
    const inside = new Barrier();
    const log: string[] = [];
    let nested!: Promise<unknown>;
    const failing = async () => {
      const work = () => (afterRollback(() => log.push('hook')), inside.pass());
      nested = failureOf(withTransaction({ propagation: 'NESTED' }, work));
      await inside.reached.then(refuse);
    };
    await Promise.allSettled(await queued(await newCounter(stack), [failing, () => (inside.open(), nested)]));
    expect(log).to.deep.equal(['hook']);
  });

  it('undo a member alone that runs out of time in a statement', async () => {
    const key = await newCounter(stack);
    const slow = () => increment(stack, key).then(() => stack.query('SELECT pg_sleep(30)::text'));
    const [first, second] = await queued<unknown>(key, [() => increment(stack, key), slow], { timeoutMs: 1000 });
    expect((await failureOf(second)).name).to.equal('TransactionTimeoutError');
    expect(await first).to.equal(0);
    expect(await stack.rows.read(key)).to.equal(1);
  });

  // Last, since it replaces the configuration.
  it('end at timeoutMs on a database that has gone silent', async () => {
    const key = await newCounter(stack);
    await throughProxy(stack, async (_, proxy) => {
      const calls = await queued(key, [async () => {}, async () => proxy.drop()], { timeoutMs: 300 });
      for (const call of calls) expect((await failureOf(call)).name).to.equal('TransactionTimeoutError');
    });
  });
});
