import { expect } from 'chai';
import {
  configure,
  withLockedTransaction,
  withTransaction,
  type LeaseObserver,
  type LockStore,
} from 'locked-transactional';
import { Mutex } from 'redis-semaphore';
import { failureOf, increment, newCounter, until, untilQueuedInRedis } from '../../support/race';
import { describeStack, targets, useStack } from '../../support/stack';

for (const target of targets.filter(({ dialect }) => dialect === 'postgres')) {
  describe(`BEGIN ahead of the lease: ${describeStack({ ...target, redis: true })}`, () => {
    const stack = useStack({ ...target, redis: true });
    const sent: string[] = [];
    let onBegin = () => {};

    before(async () => {
      const connect = stack.database.connect.bind(stack.database);
      stack.database.connect = async () => {
        const connection = await connect();
        const { control } = connection;
        const { begin, rollback } = control;
        control.begin = (request) => (sent.push('BEGIN'), onBegin(), begin.call(control, request));
        control.rollback = () => rollback.call(control).then(() => void sent.push('ROLLBACK'));
        return connection;
      };
      await withTransaction(() => {});
    });
    beforeEach(() => {
      sent.length = 0;
      onBegin = () => {};
    });

    /** A store that answers only when the test does. */
    async function withSilentStore(test: (observers: LeaseObserver[]) => Promise<void>) {
      const observers: LeaseObserver[] = [];
      const locks: LockStore = { request: (_request, observer) => (observers.push(observer), { cancel() {} }) };
      const handle = configure({ name: 'silent', database: stack.database, locks });
      await test(observers).finally(() => handle.close());
    }

    it('costs a free key no round trip of its own', () =>
      withSilentStore(async (observers) => {
        const key = await newCounter(stack);
        const lease = { validUntil: performance.now() + 60_000, renew: async () => true, release: async () => {} };
        onBegin = () => observers.pop()?.granted(lease);
        await withLockedTransaction({ key, database: 'silent' }, () => increment(stack, key));
        expect(sent).to.deep.equal(['BEGIN']);
      }));

    it('is given up while the store stays silent, and the method never starts', () =>
      withSilentStore(async () => {
        const key = await newCounter(stack);
        const stop = new AbortController();
        const options = { key, database: 'silent', waitMs: 60_000, signal: stop.signal };
        const call = failureOf(withLockedTransaction(options, () => increment(stack, key)));
        await until('the transaction has been rolled back', () => sent.includes('ROLLBACK'));
        expect(await withLockedTransaction({ key, waitMs: 0 }, () => stack.rows.read(key))).to.equal(0);
        stop.abort();
        expect((await call).name).to.equal('AbortError');
      }));

    it('waits for a holder that has only the lease, without the guard, and then sees its work', async () => {
      const key = await newCounter(stack);
      const mutex = new Mutex(stack.redis!, key, { refreshInterval: 0, lockTimeout: 60_000 });
      await mutex.acquire();
      const call = withLockedTransaction({ key, isolation: 'REPEATABLE READ', waitMs: 60_000 }, () =>
        increment(stack, key),
      );
      await untilQueuedInRedis(stack, key);
      await until('the transaction has been rolled back', () => sent.includes('ROLLBACK'));
      await increment(stack, key);
      await mutex.release();
      expect([await call, ...sent]).to.deep.equal([1, 'BEGIN', 'ROLLBACK', 'BEGIN']);
    });
  });
}
