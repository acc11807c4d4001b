import { expect } from 'chai';
import { withLockedTransaction, withTransaction } from 'locked-transactional';
import { describeRaces, incrementIn, newCounter, SERVERS } from '../../support/race';
import { snapshotCases } from './snapshot-cases';

const options = () => ({ defaults: { waitMs: 30_000 } });

describeRaces('snapshots', { dialects: SERVERS, redis: false, options }, (stack, peer) => {
  for (const isolation of ['REPEATABLE READ', 'SERIALIZABLE'] as const) {
    describe(isolation, () => snapshotCases(stack, peer, isolation));
  }

  it('control: a late lock that allowStaleSnapshot lets through does read stale data', async () => {
    const key = await newCounter(stack);
    await withTransaction({ isolation: 'REPEATABLE READ' }, async () => {
      await stack.rows.read(key);
      await incrementIn(peer, key);
      expect(await withLockedTransaction({ key, allowStaleSnapshot: true }, () => stack.rows.read(key))).to.equal(0);
    });
  });
});

const byDefault = { dialects: SERVERS.filter((each) => each !== 'postgres'), redis: false, options };
describeRaces("REPEATABLE READ as the server's default", byDefault, (stack, peer) => snapshotCases(stack, peer));
