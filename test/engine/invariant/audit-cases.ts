import { expect } from 'chai';
import { afterRollback, withLockedTransaction, withTransaction } from 'locked-transactional';
import { answerTo } from '../../support/faults/scene';
import { failureOf, newCounter, refuse, Refused } from '../../support/race';
import { uniqueKey, type Target } from '../../support/stack';
import { failuresOn } from './support/failures';
import { expectCleanPool } from './support/leftovers';
import { CHILDREN, POOL_SIZE, TIMEOUT_MS, type Scene } from './support/scene';

/** What the invariant must not refuse. */
export function auditCases(scene: Scene, { dialect }: Target): void {
  const { stack } = scene;
  const audit = (propagation: (typeof CHILDREN)[number], id: string) =>
    withTransaction({ propagation }, () => stack.rows.insert(`${id}:audit`, 1));
  const isAudited = async (id: string) => (await stack.rows.read(`${id}:audit`)) === 1;

  describe('an audit row', () => {
    for (const propagation of CHILDREN) {
      for (const [name, fail] of Object.entries(failuresOn(dialect))) {
        it(`is stored under ${propagation} by a method that catches ${name}, and then throws`, async () => {
          const key = await newCounter(stack);
          const call = withLockedTransaction(key, async () => {
            await stack.rows.update(key, 1);
            await fail(scene);
            await audit(propagation, key);
            await refuse();
          });
          expect(await failureOf(call)).to.be.instanceOf(Refused);
          expect([await isAudited(key), await stack.rows.read(key)]).to.deep.equal([true, 0]);
        });
      }

      for (const calls of [1, POOL_SIZE]) {
        for (const throws of [false, true]) {
          const who = calls === 1 ? 'a call that' : 'as many calls as the pool has connections, each of which';
          it(`is stored under ${propagation}, unawaited, by ${who} ${throws ? 'throws' : 'returns'}`, async () => {
            const stem = uniqueKey();
            const keys = Array.from({ length: calls }, (_, index) => `${stem}:${index}`);
            const allInside = scene.barrier();
            const audits: Promise<string>[] = [];
            let inside = 0;
            const method = async (key: string) => {
              await stack.rows.insert(key, 1);
              if (++inside === calls) allInside.open();
              await allInside.pass();
              audits.push(answerTo(audit(propagation, key)));
              if (throws) await refuse();
            };
            const answers = await Promise.all(
              keys.map((key) => answerTo(withLockedTransaction(key, () => method(key)))),
            );
            expect(answers).to.deep.equal(keys.map(() => (throws ? 'Error' : 'done')));
            expect(await Promise.all(audits)).to.deep.equal(keys.map(() => 'done'));
            for (const key of keys) {
              expect([await isAudited(key), await stack.rows.read(key)]).to.deep.equal([true, throws ? undefined : 1]);
            }
            await expectCleanPool(stack, stem);
          });
        }
      }
    }

    it('is stored by a hook that the method registers only after its timeout', async () => {
      const key = uniqueKey();
      const barrier = scene.barrier();
      let stored!: Promise<unknown>;
      const method = async () => {
        await barrier.pass();
        await new Promise((end) => afterRollback(() => audit('REQUIRES_NEW', key).then(end, end)));
      };
      await failureOf(withLockedTransaction({ key, timeoutMs: TIMEOUT_MS }, () => (stored = method())));
      barrier.open();
      await stored;
      expect(await isAudited(key)).to.equal(true);
    });

    it('is stored from afterRollback after a timeout', async () => {
      const key = uniqueKey();
      const call = withLockedTransaction({ key, timeoutMs: TIMEOUT_MS }, () => {
        for (const propagation of CHILDREN) afterRollback(() => audit(propagation, `${key}:${propagation}`));
        afterRollback(() => stack.rows.insert(`${key}:plain:audit`, 1));
        return scene.barrier().pass();
      });
      expect((await failureOf(call)).name).to.equal('TransactionTimeoutError');
      for (const way of [...CHILDREN, 'plain']) expect(await isAudited(`${key}:${way}`), way).to.equal(true);
    });
  });
}
