import { expect } from 'chai';
import { withTransaction } from 'locked-transactional';
import { answerTo } from '../../support/faults/scene';
import { increment, newCounter, queued, refuse } from '../../support/race';
import { CHILDREN, type Scene } from './support/scene';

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

      it(`commits under ${propagation} if it only inserts, even when its member is undone`, async () => {
        const key = await newCounter(stack);
        const members = [0, 1, 2, 3].map((index) => async () => {
          await increment(stack, key);
          await withTransaction({ propagation }, () => stack.rows.insert(`${key}:audit ${index}`, 1));
          if (index === 2) await refuse();
        });
        const answers = await Promise.all((await queued(key, members)).map(answerTo));
        expect(answers).to.deep.equal(['done', 'done', 'Error', 'done']);
        const audits = await Promise.all(members.map((_, index) => stack.rows.read(`${key}:audit ${index}`)));
        expect([audits, await stack.rows.read(key)]).to.deep.equal([[1, 1, 1, 1], 3]);
      });
    }
  });
}
