import { expect } from 'chai';
import { withLock, withTransaction } from 'locked-transactional';
import { Barrier, describeRaces, increment, newCounter, SERVERS } from '../../support/race';

describeRaces(
  'parallel transactions under a lock that re-enters a guarded one',
  { dialects: SERVERS, redis: false },
  (stack) => {
    for (const guard of [false, true]) {
      it(`take turns, with guard: ${guard}`, async () => {
        const key = await newCounter(stack);
        const barrier = new Barrier();
        const sellTwice = async () => {
          const first = withTransaction(() => increment(stack, key).then(barrier.pass));
          await barrier.reached;
          const second = withTransaction({ waitMs: 0 }, () => stack.rows.read(key)).catch(({ name }) => name);
          const answer = await second.finally(() => barrier.open());
          await first;
          return answer;
        };
        expect(await withLock({ key, guard: true }, () => withLock({ key, guard }, sellTwice))).to.equal(
          'LockTimeoutError',
        );
      });
    }
  },
);
