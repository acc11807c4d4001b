import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'chai';
import { withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import { answerTo } from '../support/faults/scene';
import { describeRaces, newCounter, SERVERS } from '../support/race';
import { uniqueKey } from '../support/stack';
import { getsIn, hold } from './support';

describeRaces('holdAtLeastMs after a wait at the guard', { dialects: SERVERS, redis: false }, (stack, peer) => {
  it('counts from the end of that wait', async () => {
    const key = uniqueKey();
    const first = await hold(peer, { key });
    const second = withLock({ key, guard: true, holdAtLeastMs: 1000 }, () => {});
    await sleep(1000);
    await first.finish();
    await second;
    expect(await getsIn(peer, { key })).to.equal(false);
  });
});

describeRaces('a guarded plain lock in a cycle', { dialects: ['postgres'], redis: false }, (_stack, peer) => {
  it('gets a DeadlockError when the database chooses it, as the first to wait', async () => {
    const [a, b] = [uniqueKey(), uniqueKey()];
    const theirs = peer.run(
      ({ withLockedTransaction, pause }, a, b) =>
        withLockedTransaction(a, () =>
          pause(a).then(() => withLockedTransaction({ key: b, waitMs: 5000 }, () => 'done')),
        ).catch((error: Error) => error.name),
      a,
      b,
    );
    await peer.reached(a);
    const ours = withLock({ key: b, guard: true }, () => {
      setTimeout(() => peer.resume(a), 400);
      return withLockedTransaction({ key: a, waitMs: 5000 }, () => 'done');
    }).catch((error: Error) => error.name);
    expect(await Promise.all([ours, theirs])).to.deep.equal(['DeadlockError', 'done']);
  });
});

describeRaces('a plain lock whose time runs out during a COMMIT', { dialects: ['postgres'] }, (stack) => {
  it('passes to the next caller only once that has landed', async () => {
    const key = await newCounter(stack);
    const slow = `slow_${Date.now()}`;
    await stack.query(`CREATE TABLE ${slow} (id integer)`);
    await stack.query(
      `CREATE FUNCTION ${slow}() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(1); RETURN NULL; END'`,
    );
    await stack.query(
      `CREATE CONSTRAINT TRIGGER slow AFTER INSERT ON ${slow} INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION ${slow}()`,
    );
    let committed!: Promise<unknown>;
    const sell = async () => (await stack.rows.update(key, 1), stack.query(`INSERT INTO ${slow} VALUES (1)`));
    const first = answerTo(withLock({ key, guard: false, timeoutMs: 500 }, () => (committed = withTransaction(sell))));
    const seen = await withLock({ key, guard: false }, () => stack.rows.read(key));
    await committed;
    expect(await first).to.be.oneOf(['TransactionTimeoutError', 'CommitUnknownError']);
    expect(seen).to.equal(1);
  });
});
