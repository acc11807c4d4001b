import { inspect } from 'node:util';
import { expect } from 'chai';
import {
  configure,
  current,
  Locked,
  LockedTransactional,
  Transactional,
  withLock,
  withLockedTransaction,
  withTransaction,
} from 'locked-transactional';
import { redisLocks } from 'locked-transactional/redis';
import { typeormDatabase } from 'locked-transactional/typeorm';
import { failureOf, refuse, useEmbeddedStack, whileHeld } from '../support/embedded';

const SENSELESS: Record<string, unknown[]> = {
  waitMs: [-1, NaN, '100', null, 2 ** 31],
  leaseMs: [0, -1, Infinity, NaN],
  timeoutMs: [0, -5, '1s'],
  longHoldMs: [0, true],
  maxWaiters: [0, 1.5],
  fair: ['true', 1],
  readOnly: ['yes'],
  batch: [10],
  guardFallback: [0],
  allowStaleSnapshot: [null],
  propagation: ['required', 'NEW', 0],
  isolation: ['READ_COMMITTED', 'SNAPSHOT'],
  noRollbackFor: [Error, ['Error'], [() => true]],
  retry: [0, -1, 'twice'],
  signal: [new AbortController(), true],
  onBusy: ['throw', false],
  database: [1, {}],
  transaction: ['runner', true],
};

describe('options', () => {
  const stack = useEmbeddedStack();

  for (const [name, values] of Object.entries(SENSELESS)) {
    it(`refuses a senseless ${name} by name, where the class is defined and in a function`, async () => {
      for (const value of values) {
        const options = { key: 'k', [name]: value } as never;
        expect(() => LockedTransactional(options), inspect(value)).to.throw(TypeError, `: ${name} must be`);
        const error = await failureOf(withLockedTransaction(options, refuse));
        expect(error).to.be.instanceOf(TypeError);
        expect(error.message).to.include(`withLockedTransaction: ${name} must be`);
      }
    });
  }

  it('refuses an unknown option, and lists the known ones', () => {
    expect(() => Locked({ key: 'k', wait: 5 } as never)).to.throw(TypeError, /^@Locked: unknown option "wait".*waitMs/);
    expect(() => Transactional({ constructor: 1 } as never)).to.throw(TypeError, 'unknown option "constructor"');
    expect(() => Transactional({ retry: { times: 2 } } as never)).to.throw(TypeError, 'unknown option "times"');
  });

  it('refuses an option that belongs to another decorator', () => {
    expect(() => Locked({ key: 'k', readOnly: true } as never)).to.throw(TypeError, '"readOnly"');
    expect(() => Transactional({ key: 'k' } as never)).to.throw(TypeError, '"key"');
    expect(() => Transactional('REQUIRED' as never)).to.throw(TypeError, 'must be an object');
  });

  it('refuses batch together with fair', () => {
    expect(() => LockedTransactional({ key: 'k', batch: true, fair: true })).to.throw(TypeError, 'Choose one');
  });

  it('tells how to mend a number that came from the environment', () => {
    expect(() => Locked({ key: 'k', waitMs: '100' } as never)).to.throw(TypeError, 'Number()');
  });

  it('gives an undefined option its default', async () => {
    const unset = Object.fromEntries(Object.keys(SENSELESS).map((name) => [name, undefined]));
    expect(await withLockedTransaction({ ...unset, key: 'k' }, () => current()?.inTransaction)).to.equal(true);
  });

  it('rounds a fraction of a millisecond up', async () => {
    const error = await whileHeld('k', () => failureOf(withLock({ key: 'k', waitMs: 1.2 }, refuse)));
    expect(error.message).to.include('within 2 ms');
  });

  it('is not affected by a later change to the object that it was given', async () => {
    const options = { key: 'first' };
    class Service {
      @Locked(options)
      async keys() {
        return current()?.keys;
      }
    }
    options.key = 'second';
    expect(await new Service().keys()).to.deep.equal(['first']);
  });

  it('rejects, and never throws, when the function to run is missing', async () => {
    const calls = [withLock('k', 1 as never), withLockedTransaction('k', null as never), withTransaction({} as never)];
    for (const error of await Promise.all(calls.map(failureOf))) expect(error.message).to.include('needs the function');
  });

  it('checks what configure and the adapters are given', () => {
    const { database } = stack;
    expect(() => configure({} as never)).to.throw(TypeError, 'database is missing');
    expect(() => configure({ database: {} as never })).to.throw(TypeError, 'typeormDatabase(dataSource)');
    expect(() => configure({ database, lock: 1 } as never)).to.throw(TypeError, 'unknown option "lock"');
    expect(() => configure({ database, defaults: { waitMs: -1 } })).to.throw(TypeError, 'defaults: waitMs must be');
    expect(() => configure({ database, defaults: { key: 'k' } as never })).to.throw(TypeError, '"key"');
    expect(() => typeormDatabase({} as never)).to.throw(TypeError, 'DataSource');
    expect(() => redisLocks({} as never)).to.throw(TypeError, 'ioredis');
  });

  it('keeps the password of a misplaced URL or client out of the message', () => {
    const url = 'redis://user:hunter2@cache.invalid';
    for (const misplace of [
      () => configure({ database: stack.database, locks: url as never }),
      () => configure({ database: stack.database, locks: { url } as never }),
      () => redisLocks(url as never),
    ]) {
      expect(misplace).to.throw(TypeError).with.property('message').that.does.not.include('hunter2');
    }
  });
});
