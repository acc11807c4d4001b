import { expect } from 'chai';
import { withLock, withLockedTransaction } from 'locked-transactional';
import { openSession } from '../../sql/raw-session';
import { answerTo } from '../../support/faults/scene';
import { describeRaces, increment, newCounter, until } from '../../support/race';
import { dataSourceOf, onOwnConnection } from './support/own-connection';

/** The rows are large, so that the first arrives while the server waits for the last. */
const LOCK_ALL = "SELECT id, REPEAT('x', 50000) FROM contested ORDER BY id FOR UPDATE";

describeRaces(
  'a deadlock whose error nobody hears',
  { dialects: ['mariadb', 'mysql'], orm: 'typeorm', redis: false },
  (stack) => {
    const runner = () => dataSourceOf(stack).manager.queryRunner!;

    /** The rival has written more, so InnoDB picks the call. Returns its answer, and what it has stored. */
    async function asVictim(call: (key: string) => Promise<unknown>): Promise<unknown[]> {
      const key = await newCounter(stack);
      const rival = await openSession(stack.options.dialect, stack.options.url!);
      const ballast = Array.from({ length: 200 }, (_, id) => `(${id})`).join();
      for (const sql of [
        'CREATE TABLE IF NOT EXISTS contested (id int PRIMARY KEY)',
        'CREATE TABLE IF NOT EXISTS ballast (id int)',
        'REPLACE INTO contested VALUES (1), (2), (3)',
        'BEGIN',
        `INSERT INTO ballast VALUES ${ballast}`,
        'SELECT id FROM contested WHERE id = 3 FOR UPDATE',
      ]) {
        await rival.value(sql);
      }
      const answer = answerTo(call(key));
      const freeFirstRow = () => stack.query('SELECT id FROM contested WHERE id = 1 FOR UPDATE SKIP LOCKED');
      await until('the call has the first row', async () => (await freeFirstRow()).length === 0);
      await rival.value('SELECT id FROM contested WHERE id = 1 FOR UPDATE').finally(() => rival.close());
      return [await answer, await stack.rows.read(key)];
    }

    const WAYS: Record<string, () => Promise<unknown>> = {
      'a stream that is destroyed': async () => {
        const rows = await runner().stream(LOCK_ALL, [], undefined, () => {});
        await new Promise((resolve) => rows.on('error', () => {}).once('data', () => resolve(rows.destroy())));
      },
      "a stream on the driver's connection": async () =>
        void (await runner().connect()).query(LOCK_ALL).on('error', () => {}),
      'a prepared statement': async () =>
        answerTo((await (await runner().connect()).promise().prepare(LOCK_ALL)).execute([])),
    };
    for (const [way, lockAll] of Object.entries(WAYS)) {
      for (const goesOn of [false, true]) {
        it(`fails the call, in ${way}${goesOn ? ', and stores no later write' : ''}`, async () => {
          const method = async (key: string) => {
            await increment(stack, key).then(lockAll);
            if (goesOn) await stack.rows.update(key, 9);
          };
          const [answer, stored] = await asVictim((key) => withLockedTransaction(key, () => method(key)));
          expect([answer === 'done', stored]).to.deep.equal([false, 0]);
        });
      }
    }

    it("fails the COMMIT of the user's own transaction", async () => {
      const swallow = (key: string) =>
        onOwnConnection(stack, async (own) => {
          await own.startTransaction();
          await own.query(`UPDATE counter SET value = 9 WHERE id = '${key}'`);
          await answerTo(own.query(LOCK_ALL)).then(() => own.commitTransaction());
        });
      const call = (key: string) => withLock({ key, guard: true }, () => swallow(key));
      expect(await asVictim(call)).to.deep.equal(['UnexpectedRollbackError', 0]);
    });
  },
);
