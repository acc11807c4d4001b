import { inspect } from 'node:util';
import { expect } from 'chai';
import { current, InvalidKeyError, Locked, withLock, type LockedOptions } from 'locked-transactional';
import { failureOf, refuse, useEmbeddedStack } from '../support/embedded';

function keysOf(key: LockedOptions['key'], ...args: unknown[]): Promise<unknown> {
  class Service {
    tenant = 'acme';

    @Locked(key as string)
    async run(..._args: unknown[]) {
      return current()?.keys;
    }
  }
  return new Service().run(...args);
}

async function invalid(call: Promise<unknown>, label?: unknown): Promise<string> {
  const error = await failureOf(call);
  expect(error, inspect(label)).to.be.instanceOf(InvalidKeyError);
  return error.message;
}

describe('keys', () => {
  const stack = useEmbeddedStack();

  describe('a template', () => {
    it('is filled from argument positions and their fields', async () => {
      expect(await keysOf('coupon:{0.user.id}:{1}', { user: { id: 7 } }, 'X')).to.deep.equal(['coupon:7:X']);
      expect(await keysOf('line:{0.1}', ['a', 'b'])).to.deep.equal(['line:b']);
      expect(await keysOf('nightly')).to.deep.equal(['nightly']);
    });

    it('takes 0, false and a bigint as values', async () => {
      expect(await keysOf('{0}:{1}:{2}', 0, false, 2n ** 64n)).to.deep.equal(['0:false:18446744073709551616']);
    });

    it('writes a doubled brace as one, and never reads an argument as a template', async () => {
      expect(await keysOf('{{{0}}}:{1}', '{1}', '$&')).to.deep.equal(['{{1}}:$&']);
    });

    it('accepts an argument whose text merely looks like a missing value', async () => {
      expect(await keysOf('user:{0}', 'null')).to.deep.equal(['user:null']);
    });

    it('refuses a missing, empty or unprintable part, and names it', async () => {
      for (const part of [undefined, null, '', NaN, {}, [1], new Date(0), Symbol(), () => 1]) {
        expect(await invalid(keysOf('stock:{0}', part), part))
          .to.include('{0}')
          .and.include('Service.run');
      }
      expect(await invalid(keysOf('stock:{0.item.sku}', {}))).to.include('{0.item.sku}');
    });

    it('refuses a parameter name where the class is defined, with the right spelling', () => {
      const spellings = {
        '#userId': '{0}',
        '{userId}': '{0}',
        'user:${userId}': 'user:{0}',
        'user:#{order.userId}': 'user:{0.userId}',
        'pair:{from}:{to}:{from}': 'pair:{0}:{1}:{0}',
      };
      for (const [wrong, right] of Object.entries(spellings)) {
        expect(() => Locked(wrong)).to.throw(InvalidKeyError, `'${right}'`);
      }
    });

    it('refuses a stray brace, and anything but text, where the class is defined', () => {
      for (const key of ['stock:{0', 'stock:0}', 'stock:{}', '', [], ['a', 1], 42, undefined, { waitMs: 1 }]) {
        expect(() => Locked(key as never), inspect(key)).to.throw(InvalidKeyError);
      }
    });
  });

  describe('a function', () => {
    it('gets the arguments, and the instance as this', async () => {
      const key = function (this: { tenant: string }, sku: number) {
        return `${this.tenant}:${sku}`;
      };
      expect(await keysOf(key, 5)).to.deep.equal(['acme:5']);
    });

    it('may not return a key that was plainly built from a missing value', async () => {
      for (const part of [undefined, null, NaN, {}, ''])
        await invalid(
          keysOf((sku) => `stock:${sku}`, part),
          part,
        );
      for (const key of ['a:undefined:b', 'user-null', undefined, '', [], ['a', null], Promise.resolve('a')]) {
        await invalid(
          keysOf(() => key as string),
          key,
        );
      }
    });

    it('may return words that only contain one', async () => {
      const keys = ['annulled:1', 'city:NaNaimo', 'type:nullable'];
      expect(await keysOf(() => keys)).to.deep.equal(keys);
    });

    it('that throws gives an InvalidKeyError with the cause', async () => {
      const error = await failureOf(keysOf((order) => order.id));
      expect(error).to.be.instanceOf(InvalidKeyError);
      expect(error.cause).to.be.instanceOf(TypeError);
    });
  });

  it('sorts a list and drops its duplicates, without changing the list itself', async () => {
    expect(await keysOf(['account:{0}', 'account:{1}', 'account:{0}'], 2, 1)).to.deep.equal(['account:1', 'account:2']);
    const list = ['b', 'a', 'b'];
    await withLock(list, () => expect(stack.handle.locks().map(({ key }) => key)).to.deep.equal(['a', 'b']));
    expect(list).to.deep.equal(['b', 'a', 'b']);
  });

  it('takes a string literally in the with… functions', async () => {
    expect(await withLock('{0} #id {', () => current()?.keys)).to.deep.equal(['{0} #id {']);
  });

  it('takes up to 1,024 bytes a key and 256 keys a call', async () => {
    const many = (length: number) => Array.from({ length }, (_, index) => `k${index}`);
    for (const key of ['x'.repeat(1024), `${'庫'.repeat(341)}x`, many(256)]) await withLock(key, () => {});
    expect(await invalid(withLock('x'.repeat(1025), refuse))).to.include('1024');
    expect(await invalid(withLock('庫'.repeat(342), refuse))).to.include('1026 bytes');
    expect(await invalid(withLock(many(257), refuse))).to.include('256');
  });

  it('refuses half a character, which the servers could not tell from another half', async () => {
    await invalid(withLock('🔒'.slice(0, 1), refuse));
  });

  it('locks nothing when one key of a list is invalid', async () => {
    const call = withLock(['a', ''], refuse);
    expect(stack.handle.locks()).to.deep.equal([]);
    await invalid(call);
  });
});
