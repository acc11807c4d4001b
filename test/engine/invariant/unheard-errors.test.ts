import { expect } from 'chai';
import { withLock, withLockedTransaction } from 'locked-transactional';
import { answerTo } from '../../support/faults/scene';
import { describeRaces, increment } from '../../support/race';
import { asVictim, LOCK_ALL } from './support/deadlock';
import { dataSourceOf, onOwnConnection } from './support/own-connection';

describeRaces(
  'a deadlock whose error nobody hears',
  { dialects: ['mariadb', 'mysql'], orm: 'typeorm', redis: false },
  (stack) => {
    const runner = () => dataSourceOf(stack).manager.queryRunner!;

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
          const [answer, stored] = await asVictim(stack, (key) => withLockedTransaction(key, () => method(key)));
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
      expect(await asVictim(stack, call)).to.deep.equal(['UnexpectedRollbackError', 0]);
    });
  },
);
