import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect } from 'chai';
import {
  configure,
  withLockedTransaction,
  withTransaction,
  type LeaseObserver,
  type LockStore,
} from 'locked-transactional';
import { Mutex } from 'redis-semaphore';
import { failureOf, increment, newCounter, refuse, until, untilQueuedInRedis } from '../../support/race';
import { describeStack, targets, useStack } from '../../support/stack';

const standingLease = () => ({
  validUntil: performance.now() + 60_000,
  renew: async () => true,
  release: async () => {},
});

for (const target of targets.filter(({ dialect }) => dialect === 'postgres')) {
  describe(`BEGIN ahead of the lease: ${describeStack({ ...target, redis: true })}`, () => {
    const stack = useStack({ ...target, redis: true });
    const sent: string[] = [];
    let onBegin: () => unknown = () => {};

    before(async () => {
      const connect = stack.database.connect.bind(stack.database);
      stack.database.connect = async () => {
        const connection = await connect();
        const { control } = connection;
        const { begin, rollback } = control;
        control.begin = async (request) => (sent.push('BEGIN'), await onBegin(), begin.call(control, request));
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
        onBegin = () => observers.pop()?.granted(standingLease());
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

    for (const how of ['the call', 'the server']) {
      it(`takes no snapshot before the lease, when ${how} asks for one snapshot`, async () => {
        const url = new URL(stack.options.url!);
        if (how === 'the server') url.searchParams.set('options', '-c default_transaction_isolation=serializable');
        const own = await require(`../../support/backends/${target.orm}`).open({
          ...stack.options,
          url: url.href,
          poolSize: 2,
          guard: true,
        });
        const key = await newCounter(stack);
        const connect = own.database.connect.bind(own.database);
        let begun: Promise<unknown> | undefined;
        own.database.connect = async () => {
          const connection = await connect();
          const { begin } = connection.control;
          connection.control.begin = (request: unknown) => (begun = begin.call(connection.control, request));
          return connection;
        };
        // The last holder, which has only the lease, ends after any early BEGIN and before this call's lease.
        const request: LockStore['request'] = (_request, observer) => {
          void nextTurn()
            .then(() => begun)
            .then(() => increment(stack, key))
            .then(() => observer.granted(standingLease()));
          return { cancel() {} };
        };
        const handle = configure({ name: 'own', database: own.database, locks: { request } });
        await withTransaction({ database: 'own' }, () => {});
        const isolation = how === 'the call' ? 'REPEATABLE READ' : undefined;
        const seen = await withLockedTransaction({ key, database: 'own', isolation }, () => own.rows.read(key));
        await handle.close();
        await own.close();
        expect(seen).to.equal(1);
      });
    }

    it('is outwaited by a call that has the lease and will not wait', () =>
      withSilentStore(async () => {
        const key = await newCounter(stack);
        const stop = new AbortController();
        const early = failureOf(
          withLockedTransaction({ key, database: 'silent', waitMs: 60_000, signal: stop.signal }, refuse),
        );
        await until('BEGIN has been sent', () => sent.includes('BEGIN'));
        // The head start ends between this call's first attempt and its second.
        let attempts = 0;
        const bothRolledBack = () => sent.filter((each) => each === 'ROLLBACK').length > 1;
        onBegin = () => ++attempts === 2 && (stop.abort(), until('the head start has ended', bothRolledBack));
        await withLockedTransaction({ key, waitMs: 0 }, () => {}).finally(() => stop.abort());
        await early;
      }));

    it('waits for a holder that has only the lease, without the guard, and then sees its work', async () => {
      const key = await newCounter(stack);
      const mutex = new Mutex(stack.redis!, key, { refreshInterval: 0, lockTimeout: 60_000 });
      await mutex.acquire();
      const call = withLockedTransaction({ key, waitMs: 60_000 }, () => increment(stack, key));
      await untilQueuedInRedis(stack, key);
      await until('the transaction has been rolled back', () => sent.includes('ROLLBACK'));
      await increment(stack, key);
      await mutex.release();
      expect([await call, ...sent]).to.deep.equal([1, 'BEGIN', 'ROLLBACK', 'BEGIN']);
    });
  });
}
