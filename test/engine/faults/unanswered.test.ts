// Work outside the library's transactions whose driver has stopped waiting, while the server may go on.
import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'chai';
import { withLock } from 'locked-transactional';
import { isUnanswered } from '../../../src/sql/dialects';
import { openSession } from '../../sql/raw-session';
import { answerTo } from '../../support/faults/scene';
import { describeRaces, isBusyFor, newCounter } from '../../support/race';
import { openStack } from '../../support/stack';
import { onOwnConnection } from '../invariant/support/own-connection';
import { LEASE_MS } from '../invariant/support/scene';

for (const orm of ['typeorm', 'pg']) {
  describeRaces(
    "a COMMIT of the user's own that times out",
    { dialects: ['postgres'], orm, redis: false },
    (direct, peer) => {
      it('keeps the key for as long as the server runs it', async () => {
        const stack = await openStack({ ...direct.options, url: `${direct.options.url}?query_timeout=1000` });
        const blocker = await openSession('postgres', direct.options.url!);
        await blocker.run(
          'CREATE TABLE IF NOT EXISTS checked_late (id text UNIQUE DEFERRABLE INITIALLY DEFERRED)',
          'BEGIN',
          `INSERT INTO checked_late VALUES ('${orm}')`,
        );
        const key = await newCounter(stack);
        const write = () =>
          onOwnConnection(stack, async (own) => {
            for (const sql of ['BEGIN', `INSERT INTO checked_late VALUES ('${orm}')`, 'COMMIT']) await own.query(sql);
          });
        await answerTo(withLock({ key, guard: true, leaseMs: LEASE_MS }, write));
        await sleep(2.5 * LEASE_MS);
        const busy = await isBusyFor(peer, key);
        await blocker.close();
        await withLock({ key, guard: true }, () => {}).finally(() => stack.close());
        expect(busy).to.equal(true);
      });
    },
  );
}

describe('an error that proves nothing of its statement', () => {
  it("includes the mariadb driver's socketTimeout, and a pooler's query_timeout", () => {
    const errors = [
      { errno: 45026, message: '(conn:7, no: 45026, SQLState: 08S01) socket timeout' },
      { severity: 'FATAL', code: '08P01', message: 'query timeout' },
      { severity: 'ERROR', code: '57014', message: 'canceling statement due to statement timeout' },
    ];
    expect(errors.map(isUnanswered)).to.deep.equal([true, true, false]);
  });

  it("does not include the server's refusal, whatever that quotes", () => {
    const errors = [
      { severity: 'ERROR', code: '08P01', routine: 'exec_bind_message', message: 'bind message supplies 1 parameters' },
      { errno: 1062, sqlState: '23000', message: "Duplicate entry 'socket timeout' for key 'PRIMARY'" },
      { errno: 1062, sqlState: '23000', message: "Duplicate entry 'connection closed' for key 'PRIMARY'" },
    ];
    expect(errors.map(isUnanswered)).to.deep.equal([false, false, false]);
  });
});
