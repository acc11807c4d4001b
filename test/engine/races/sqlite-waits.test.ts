// SQLite has one connection for all calls, so work that was given up on must not reach it later.
import { setTimeout as sleep } from 'node:timers/promises';
import Sqlite from 'better-sqlite3';
import { expect } from 'chai';
import { withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import { answerTo } from '../../support/faults/scene';
import { Barrier, describeRaces, increment, newCounter, refuse } from '../../support/race';

/** Many times the pause between two tries of a COMMIT. */
const TRIES_MS = 100;

describeRaces('a wait on SQLite', { dialects: ['sqlite'], redis: false }, (stack) => {
  it("of a COMMIT for a reader ends with its call, and never commits the next call's work", async () => {
    await stack.query('PRAGMA journal_mode = DELETE');
    const key = await newCounter(stack);
    const reader = new Sqlite(stack.options.url);
    reader.exec('BEGIN; SELECT count(*) FROM counter');
    const first = await answerTo(withLockedTransaction({ key, timeoutMs: 500 }, () => increment(stack, key)));
    const second = withLockedTransaction(key, async () => {
      await increment(stack, key);
      reader.close();
      await sleep(TRIES_MS).then(refuse);
    });
    expect([first, await answerTo(second), await stack.rows.read(key)]).to.deep.equal([
      'CommitUnknownError',
      'Error',
      0,
    ]);
  });

  it('of a write for the connection ends in a refusal, if its key is lost meanwhile', async () => {
    const key = await newCounter(stack);
    const barrier = new Barrier();
    const other = withTransaction({ readOnly: true }, barrier.pass);
    await barrier.reached;
    let written!: Promise<string>;
    await answerTo(withLock({ key, timeoutMs: 100 }, () => (written = answerTo(stack.rows.update(key, 10)))));
    barrier.open();
    await other;
    expect([await written, await stack.rows.read(key)]).to.deep.equal(['LockLostError', 0]);
  });
});
