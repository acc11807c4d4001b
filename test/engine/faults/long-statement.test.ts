// The session with the guard cannot answer a ping while it runs a statement.
import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'chai';
import { withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import { answerTo } from '../../support/faults/scene';
import { sessionSql } from '../../support/faults/sessions';
import { describeRaces, incrementIn, newCounter, SERVERS, throughProxy, untilWaitingForRow } from '../../support/race';
import { uniqueKey, type Stack } from '../../support/stack';
import { dataSourceOf } from '../invariant/support/own-connection';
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

    it("commits although the statement has queued behind another child's ping", () =>
      throughProxy(direct, async (stack, proxy) => {
        const [key, row] = [await newCounter(stack), await newCounter(stack)];
        const audit = () => answerTo(withTransaction(NEW, () => newCounter(stack)));
        await scene.outsider.run('BEGIN', `UPDATE counter SET value = 1 WHERE id = '${row}'`);
        scene.afterTest(unblock);
        const answers = await withLockedTransaction({ key, leaseMs }, async () => {
          const pinged = proxy.once('up', /SHOW server_version|SELECT 1/, 'hold-answer');
          const first = audit();
          await pinged;
          const long = answerTo(stack.rows.update(row, 2));
          const second = audit();
          // Time enough for the second to reach its COMMIT.
          await sleep(200);
          proxy.restore();
          return [await first, await second, await unblock().then(() => long)];
        });
        expect(answers).to.deep.equal(['done', 'done', 'done']);
      }));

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

describeRaces(
  'a subscriber that is slower than a lease',
  { dialects: SERVERS, orm: 'typeorm', redis: false },
  (stack) => {
    for (const event of ['beforeQuery', 'afterQuery']) {
      it(`does not get its holder evicted: ${event}`, async () => {
        const { subscribers } = dataSourceOf(stack);
        subscribers.push({ [event]: ({ query }: { query: string }) => /slowly/.test(query) && sleep(1.5 * leaseMs) });
        const call = withLockedTransaction({ key: uniqueKey(), leaseMs }, () => stack.query('SELECT 1 AS slowly'));
        expect(await answerTo(call).finally(() => subscribers.pop())).to.equal('done');
      });
    }
  },
);
