// The session with the guard cannot answer a ping while it runs a statement.
import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'chai';
import { withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import { answerTo } from '../../support/faults/scene';
import { sessionSql } from '../../support/faults/sessions';
import { describeRaces, incrementIn, newCounter, SERVERS, throughProxy, untilWaitingForRow } from '../../support/race';
import type { Stack } from '../../support/stack';
import { AMOUNT, NEW, prepareSale, Scene } from '../invariant/support/scene';

const leaseMs = 1000;

const HOLDERS: Record<string, <T>(key: string, work: () => Promise<T>) => Promise<T>> = {
  'a locked transaction': (key, work) => withLockedTransaction({ key, leaseMs }, work),
  'a guarded job': (key, work) => withLock({ key, leaseMs, guard: true }, work),
};

describeRaces(
  'a child beside a statement that is longer than a lease',
  { dialects: SERVERS, redis: false },
  (direct, peer) => {
    const scene = new Scene(direct, peer);
    const unblock = () => scene.outsider.run('ROLLBACK');

    /** The statement runs until `unblock`. Resolves once the server could have ended a session that was that silent. */
    async function startLongStatement(stack: Stack, row: string) {
      await scene.outsider.run('BEGIN', `UPDATE counter SET value = 1 WHERE id = '${row}'`);
      scene.afterTest(unblock);
      const answer = answerTo(stack.rows.update(row, 2));
      await untilWaitingForRow(direct);
      await sleep(leaseMs);
      return { answer };
    }

    for (const [kind, hold] of Object.entries(HOLDERS)) {
      it(`commits in ${kind}`, async () => {
        const [key, row] = [await newCounter(direct), await newCounter(direct)];
        const answers = await hold(key, async () => {
          const long = await startLongStatement(direct, row);
          const sale = await answerTo(withTransaction(NEW, async () => (await prepareSale(direct, key))()));
          await unblock();
          return [sale, await long.answer];
        });
        expect([...answers, await direct.rows.read(key)]).to.deep.equal(['done', 'done', AMOUNT]);
      });
    }

    it('is refused if the session has ended unheard', () =>
      throughProxy(direct, async (stack, proxy) => {
        const [key, row] = [await newCounter(stack), await newCounter(stack)];
        const sql = sessionSql(stack.options.dialect);
        let sale!: Promise<string>;
        const parent = withLockedTransaction({ key, leaseMs }, async () => {
          const [{ id }] = await stack.query(sql.own);
          const sell = await prepareSale(stack, key);
          void proxy.once('up', /UPDATE/, 'hold-answer');
          await startLongStatement(stack, row);
          await scene.outsider.run(sql.kill(id));
          await incrementIn(peer, key);
          await (sale = answerTo(withTransaction(NEW, sell)));
        });
        expect([await answerTo(parent), await sale]).to.deep.equal(['LockLostError', 'LockLostError']);
        expect(await direct.rows.read(key)).to.equal(1);
      }));
  },
);
