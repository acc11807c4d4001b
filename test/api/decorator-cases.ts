import { expect } from 'chai';
import { afterCommit, current, detach, withLock } from 'locked-transactional';
import type { Stack } from '../support/stack';
import { failureOf, Refused, whileHeld } from '../support/embedded';

/** What a method can see of its call. */
export function survey() {
  return { keys: current()?.keys, inTransaction: current()?.inTransaction };
}

/** Resolves, after the commit, with whether the key was free by then. */
export function freeAfterCommit(key: string): { free: Promise<boolean> } {
  const tryKey = () => detach(() => withLock({ key, waitMs: 0, onBusy: () => false }, () => true));
  return { free: new Promise((resolve) => afterCommit(() => resolve(tryKey()))) };
}

type Method = (...args: unknown[]) => Promise<unknown>;

/** Each standard's test file compiles the same class with its own kind of decorators. */
export function decoratorCases(stack: Stack, Service: new () => object): void {
  const service = new Service() as Record<string, Method>;

  it('gives the lock, the transaction or both', async () => {
    expect(await service.both(1, 2)).to.deep.equal({ keys: ['stock:1'], inTransaction: true });
    expect(await service.locked(1)).to.deep.equal({ keys: ['stock:1'], inTransaction: false });
    expect(await service.transactional()).to.deep.equal({ keys: [], inTransaction: true });
  });

  it("keeps the method's name and length, and keeps it out of enumeration", () => {
    const shapes = ['both', 'locked', 'transactional', 'lockOutside'].map((name) => [
      service[name].name,
      service[name].length,
    ]);
    expect(shapes.join(' ')).to.equal('both,2 locked,1 transactional,0 lockOutside,1');
    expect(Object.keys(Service.prototype)).to.deep.equal([]);
  });

  it('passes on this and every argument, also to a subclass', async () => {
    const child = new (class extends Service {})() as typeof service;
    const [self, ...args] = (await child.echo('a', undefined, 3)) as unknown[];
    expect(self).to.equal(child);
    expect(args).to.deep.equal(['a', undefined, 3]);
  });

  it('keeps Reflect metadata that other decorators set before and after it', () => {
    expect(Reflect.getMetadata('inner', service.routed)).to.equal('guard');
    expect(Reflect.getMetadata('outer', service.routed)).to.equal('route');
  });

  it('works on a private method that is called through this, and on a static one', async () => {
    expect(await service.callsPrivate()).to.deep.equal({ keys: ['private'], inTransaction: true });
    const statics = Service as unknown as typeof service;
    expect(await statics.nightly()).to.deep.equal({ keys: ['job:Service'], inTransaction: true });
  });

  it('turns a throw before the first await into a rejection with the same error', async () => {
    const thrown = new Refused();
    expect(await failureOf(service.throws(thrown))).to.equal(thrown);
  });

  it('locks once for each of two stacked locks', async () => {
    expect(await service.twoLocks()).to.deep.equal({ keys: ['a', 'b'], inTransaction: false });
  });

  for (const name of ['lockOutside', 'lockInside']) {
    it(`locks before BEGIN and releases after COMMIT when stacked as ${name}`, async () => {
      const { free, ...seen } = (await service[name](1)) as { free: Promise<boolean> };
      expect(seen).to.deep.equal({ keys: ['stock:1'], inTransaction: true });
      expect(await free).to.equal(true);

      // A transaction that had begun for the waiter would end in a rollback.
      stack.events.length = 0;
      const error = await whileHeld('stock:1', () => failureOf(service[name](1)));
      expect(error.name).to.equal('LockTimeoutError');
      const own = stack.events.filter(({ method }) => method === `Service.${name}`).map(({ type }) => type);
      expect(own).to.include('timedOut').and.not.include('rolledBack');
    });
  }
}
