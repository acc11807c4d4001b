import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'chai';
import { detach, withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import { openSession } from '../../sql/raw-session';
import { answerTo } from '../../support/faults/scene';
import { describeRaces, increment, isBusyFor, newCounter, until } from '../../support/race';
import { BLOCKED_COMMIT } from '../invariant/support/blocked-commit';
import { onOwnConnection } from '../invariant/support/own-connection';

const LEASE_MS = 500;

describeRaces(
  "a child's COMMIT that waits on the server",
  { dialects: ['postgres', 'mariadb'], redis: false },
  (stack, peer) => {
    for (const parentIs of ['idle', 'in a statement']) {
      it(`keeps the key for longer than a lease, after a timeout of a parent that is ${parentIs}`, async () => {
        const { dialect, url } = stack.options;
        const sql = BLOCKED_COMMIT[dialect as keyof typeof BLOCKED_COMMIT];
        const blocker = await openSession(dialect, url!);
        for (const each of sql.prepare) await blocker.value(each);
        const key = await newCounter(stack);
        const sell = async () => {
          await increment(stack, key).then(() => stack.query(sql.write));
          for (const each of sql.block) await blocker.value(each);
        };
        let child: Promise<string> | undefined;
        const parent = withLockedTransaction({ key, leaseMs: LEASE_MS, timeoutMs: 1000, batch: false }, async () => {
          child = answerTo(withTransaction({ propagation: 'REQUIRES_NEW' }, sell));
          await until('COMMIT waits', async () =>
            Number(Object.values((await detach(() => stack.query(sql.commitWaits)))[0])[0]),
          );
          await (parentIs === 'idle' ? child : stack.query(sql.slow));
        });
        const answer = await answerTo(parent);
        await sleep(2.5 * LEASE_MS);
        const busy = await isBusyFor(peer, key).finally(() => blocker.value(sql.unblock).then(() => blocker.close()));
        expect([answer, busy, await child]).to.deep.equal(['TransactionTimeoutError', true, 'done']);
        expect(await withLockedTransaction(key, () => increment(stack, key))).to.equal(1);
      });
    }
  },
);

for (const orm of ['typeorm', 'pg']) {
  describeRaces(
    "a COMMIT of the user's own that waits on the server",
    { dialects: ['postgres'], orm, redis: false },
    (stack, peer) => {
      it('keeps the key for longer than a lease, after a timeout', async () => {
        const sql = BLOCKED_COMMIT.postgres;
        const blocker = await openSession('postgres', stack.options.url!);
        await blocker.run(...sql.prepare, ...sql.block);
        const key = await newCounter(stack);
        let stored!: Promise<string>;
        const write = () =>
          onOwnConnection(stack, async (own) => {
            for (const each of ['BEGIN', sql.write, 'COMMIT']) await own.query(each);
          });
        await answerTo(
          withLock({ key, guard: true, leaseMs: LEASE_MS, timeoutMs: 1000 }, () => (stored = answerTo(write()))),
        );
        await sleep(1.5 * LEASE_MS);
        const busy = await isBusyFor(peer, key).finally(() => blocker.close());
        expect([busy, await stored]).to.deep.equal([true, 'done']);
      });
    },
  );
}
