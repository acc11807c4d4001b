import { randomUUID } from 'node:crypto';
import { expect } from 'chai';
import { withTransaction } from 'locked-transactional';
import { answerTo } from '../../support/faults/scene';
import { Barrier, increment, newCounter, queued, refuse } from '../../support/race';
import { CHILDREN, type Scene } from './support/scene';

const SNAPSHOT = { isolation: 'REPEATABLE READ' };

export function batchCases({ stack }: Scene): void {
  describe('the child of a batch member', () => {
    for (const propagation of CHILDREN) {
      it(`never reads stale stock under ${propagation}`, async () => {
        const key = await newCounter(stack, 10);
        const sell = async () => {
          const left = (await withTransaction({ propagation }, () => stack.rows.read(key)))!;
          if (left > 0) await stack.rows.update(key, left - 1);
          return left > 0;
        };
        const outcomes = await Promise.allSettled(await queued(key, Array(30).fill(sell)));
        for (const outcome of outcomes.filter((each) => each.status === 'rejected')) {
          expect(outcome.reason).to.include({ name: 'PropagationError' });
          expect(outcome.reason.message).to.include('batch');
        }
        const sold = outcomes.filter((each) => each.status === 'fulfilled' && each.value).length;
        expect(sold, 'sales').to.equal(10 - (await stack.rows.read(key))!);
      });

      it(`reads under ${propagation} only after the shared COMMIT, once its member has ended`, async () => {
        const key = await newCounter(stack);
        const barrier = new Barrier();
        let child!: Promise<unknown>;
        const first = async () => {
          child = withTransaction({ propagation }, () => barrier.pass().then(() => stack.rows.read(key)));
          await barrier.reached;
          await increment(stack, key);
          setImmediate(() => barrier.open());
        };
        await Promise.all(await queued(key, [first, async () => {}]));
        expect(await child).to.equal(1);
      });

      it(`is seen by later members with a snapshot, if it inserts under ${propagation}`, async () => {
        const key = await newCounter(stack);
        const claims = [0, 1, 2].map((index) => async () => {
          const earlier = await Promise.all([0, 1, 2].map((each) => stack.rows.read(`${key}:claim ${each}`)));
          if (earlier.includes(1)) return false;
          await withTransaction({ propagation }, () => stack.rows.insert(`${key}:claim ${index}`, 1));
          return true;
        });
        expect(await Promise.all(await queued(key, claims, SNAPSHOT))).to.deep.equal([true, false, false]);
      });

      it(`is not missed by its own member under ${propagation}, through an earlier member's snapshot`, async () => {
        const key = await newCounter(stack);
        const insertAndRead = async () => {
          await withTransaction({ propagation }, () => stack.rows.insert(`${key}:own`, 1));
          return stack.rows.read(`${key}:own`);
        };
        const members = await queued<unknown>(key, [() => increment(stack, key), insertAndRead], SNAPSHOT);
        expect(await Promise.all(members.map(answerTo))).to.deep.equal(['done', 'PropagationError']);
      });

      it(`can refer to an earlier member's row under ${propagation}, if every member has one`, async () => {
        const key = await newCounter(stack);
        const table = `audit_${randomUUID().slice(0, 8)}`;
        await stack.query(`CREATE TABLE ${table} (id varchar(191), FOREIGN KEY (id) REFERENCES counter (id))`);
        const members = [0, 1].map((index) => async () => {
          const previous = index === 0 ? key : `${key}:0`;
          await withTransaction({ propagation }, () => stack.query(`INSERT INTO ${table} VALUES ('${previous}')`));
          await stack.rows.insert(`${key}:${index}`, 0);
        });
        const answers = await Promise.all((await queued(key, members)).map(answerTo));
        await stack.query(`DROP TABLE ${table}`);
        expect(answers).to.deep.equal(['done', 'done']);
      });

      it(`commits under ${propagation} if it only inserts, even when its member is undone`, async () => {
        const key = await newCounter(stack);
        const members = [0, 1, 2, 3].map((index) => async () => {
          await increment(stack, key);
          if (index >= 2) await withTransaction({ propagation }, () => stack.rows.insert(`${key}:audit ${index}`, 1));
          if (index === 2) await refuse();
        });
        const answers = await Promise.all((await queued(key, members)).map(answerTo));
        expect(answers).to.deep.equal(['done', 'done', 'Error', 'done']);
        const audits = await Promise.all([2, 3].map((index) => stack.rows.read(`${key}:audit ${index}`)));
        expect([audits, await stack.rows.read(key)]).to.deep.equal([[1, 1], 3]);
      });
    }
  });
}
