import { expect } from 'chai';
import {
  afterCommit,
  TransactionTimeoutError,
  UnexpectedRollbackError,
  withLockedTransaction,
  withTransaction,
} from 'locked-transactional';
import type { PeerContext } from '../../support/peer';
import { uniqueKey } from '../../support/stack';
import { describeRaces, failureOf, increment, incrementIn, newCounter, untilWaitingAtGuard } from '../../support/race';

const LIMITS = "SELECT current_setting('lock_timeout') AS lock, current_setting('statement_timeout') AS statement";
const IDLE_LIMIT = "SELECT current_setting('idle_in_transaction_session_timeout') AS idle";

function hold({ withLockedTransaction, pause }: PeerContext, key: string) {
  return withLockedTransaction(key, () => pause('holding'));
}

describeRaces('PostgreSQL', { dialects: ['postgres'], redis: false }, (stack, peer) => {
  /** Makes the call wait in the database before it gets the key. */
  async function afterWait<T>(key: string, call: () => Promise<T>): Promise<T> {
    const holder = peer.run(hold, key);
    await peer.reached('holding');
    const waiting = untilWaitingAtGuard(stack).finally(() => peer.resume('holding'));
    return (await Promise.all([call(), waiting, holder]))[0];
  }

  for (const isolation of ['READ COMMITTED', 'REPEATABLE READ'] as const) {
    it(`does not leave the bound of its wait on the method at ${isolation}`, async () => {
      const usual = await stack.query(LIMITS);
      for (const key of [[uniqueKey()], [uniqueKey(), uniqueKey()]]) {
        const call = () => withLockedTransaction({ key, isolation }, () => stack.query(LIMITS));
        expect(await call()).to.deep.equal(usual);
        expect(await afterWait(key[0], call)).to.deep.equal(usual);
      }
    });
  }

  it("keeps the transaction's own lock_timeout through a late lock that had to wait", async () => {
    const key = uniqueKey();
    const call = () =>
      withTransaction(async () => {
        await stack.query("SELECT set_config('lock_timeout', '42s', true)");
        return withLockedTransaction(key, () => stack.query(LIMITS));
      });
    expect((await afterWait(key, call))[0].lock).to.equal('42s');
  });

  it('leaves no advisory lock and no setting on its connection', async () => {
    const key = uniqueKey();
    const usual = await stack.query(IDLE_LIMIT);
    const backend = () => stack.query('SELECT pg_backend_pid() AS pid');
    const [{ pid }] = await afterWait(key, () => withLockedTransaction({ key, isolation: 'SERIALIZABLE' }, backend));
    const locks = await stack.query(`SELECT 1 AS one FROM pg_locks WHERE locktype = 'advisory' AND pid = ${pid}`);
    expect(locks).to.deep.equal([]);
    const everyConnection = await Promise.all(Array.from({ length: 10 }, () => stack.query(IDLE_LIMIT)));
    for (const setting of everyConnection) expect(setting).to.deep.equal(usual);
  });

  it('rolls back and frees the key at timeoutMs, in the middle of a long statement', async () => {
    const key = await newCounter(stack);
    const startedAt = performance.now();
    const call = withLockedTransaction({ key, timeoutMs: 500 }, async () => {
      await increment(stack, key);
      await stack.query('SELECT 1 AS one FROM pg_sleep(20)');
    });
    expect(await failureOf(call)).to.be.instanceOf(TransactionTimeoutError);
    expect(await incrementIn(peer, key, { waitMs: 0 })).to.equal(0);
    expect(performance.now() - startedAt).to.be.below(10_000);
  });

  it('fails a method that swallowed an SQL error, and runs no afterCommit hook', async () => {
    const key = await newCounter(stack);
    let announced = false;
    const call = withLockedTransaction(key, async () => {
      afterCommit(() => (announced = true));
      await increment(stack, key);
      await stack.query('SELECT 1 / 0').catch(() => {});
    });
    expect(await failureOf(call)).to.be.instanceOf(UnexpectedRollbackError);
    expect([announced, await incrementIn(peer, key, { waitMs: 0 })]).to.deep.equal([false, 0]);
  });
});
