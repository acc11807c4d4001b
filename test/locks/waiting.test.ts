import { getEventListeners } from 'node:events';
import { expect } from 'chai';
import {
  current,
  LockedTransactional,
  LockQueueFullError,
  LockTimeoutError,
  withLock,
  withLockedTransaction,
} from 'locked-transactional';
import { failureOf, refuse, Refused, useEmbeddedStack, whileHeld } from '../support/embedded';

describe('onBusy', () => {
  useEmbeddedStack();

  it('gets the error, the arguments and the instance, outside the lock', async () => {
    class Shop {
      @LockedTransactional({
        key: 'stock:{0}',
        waitMs: 0,
        async onBusy(error, sku: number) {
          return [this, error.name, error.key, sku, current()];
        },
      })
      async buy(_sku: number): Promise<unknown[]> {
        return refuse();
      }
    }
    const shop = new Shop();
    const [self, ...rest] = await whileHeld('stock:1', () => shop.buy(1));
    expect(self).to.equal(shop);
    expect(rest).to.deep.equal(['LockTimeoutError', 'stock:1', 1, undefined]);
  });

  it('answers for a full queue too', async () => {
    let waiter;
    const answer = await whileHeld('k', () => {
      waiter = withLock('k', () => 'served');
      return withLock({ key: 'k', maxWaiters: 1, onBusy: (error) => error }, refuse);
    });
    expect(answer).to.be.instanceOf(LockQueueFullError);
    expect(await waiter).to.equal('served');
  });

  it('passes on what it throws', async () => {
    const error = await whileHeld('k', () => failureOf(withLock({ key: 'k', waitMs: 0, onBusy: refuse }, () => {})));
    expect(error).to.be.instanceOf(Refused);
  });

  it('does not answer for a lock that the method itself failed to get', async () => {
    const method = () => withLock({ key: 'inner', waitMs: 0 }, refuse);
    const call = () => failureOf(withLockedTransaction({ key: 'outer', onBusy: () => 'busy' }, method));
    expect(await whileHeld('inner', call))
      .to.be.instanceOf(LockTimeoutError)
      .and.include({ key: 'inner' });
  });
});

describe('signal', () => {
  const stack = useEmbeddedStack();

  class Shop {
    @LockedTransactional({ key: 'k', waitMs: Infinity, signal: (signal?: AbortSignal) => signal, onBusy: () => 'busy' })
    async buy(_signal?: AbortSignal) {
      return 'bought';
    }
  }

  it('refuses even a free key once it is aborted', async () => {
    const reason = new Refused();
    expect(await failureOf(new Shop().buy(AbortSignal.abort(reason)))).to.equal(reason);
  });

  it('ends the wait of its own call with its reason, bypasses onBusy, and leaves the queue', async () => {
    const controller = new AbortController();
    let patient;
    await whileHeld('k', async () => {
      const impatient = new Shop().buy(controller.signal);
      patient = new Shop().buy();
      controller.abort();
      expect(await failureOf(impatient)).to.equal(controller.signal.reason);
      expect(stack.handle.locks()[0].waiting).to.equal(1);
    });
    expect(await patient).to.equal('bought');
  });

  it('does not disturb a method that has started', async () => {
    const controller = new AbortController();
    await withLockedTransaction({ key: 'k', signal: controller.signal }, async () => {
      controller.abort();
      await stack.rows.insert('started', 1);
    });
    expect(await stack.rows.read('started')).to.equal(1);
  });

  it('is left with no listener by many calls that shared it', async () => {
    const { signal } = new AbortController();
    await Promise.all(Array.from({ length: 30 }, () => new Shop().buy(signal)));
    expect(getEventListeners(signal, 'abort')).to.deep.equal([]);
  });

  it('says so when the function returns something else', async () => {
    const error = await failureOf(new Shop().buy(new AbortController() as never));
    expect(error).to.be.instanceOf(TypeError);
    expect(error.message).to.include('Shop.buy').and.include('AbortSignal');
  });
});
