import { expect } from 'chai';
import { Locked, LockedTransactional, Transactional } from 'locked-transactional';
import { decoratorCases, freeAfterCommit, survey } from './decorator-cases';
import { useEmbeddedStack } from '../support/embedded';

const Tag = (key: string, value: string) => (_target: object, _name: string, descriptor: PropertyDescriptor) =>
  Reflect.defineMetadata(key, value, descriptor.value);

class Service {
  @LockedTransactional((sku: number) => `stock:${sku}`)
  async both(_sku: number, _count: number) {
    return survey();
  }

  @Locked('stock:{0}')
  async locked(_sku: number) {
    return survey();
  }

  @Transactional()
  async transactional() {
    return survey();
  }

  @LockedTransactional('echo')
  async echo(...args: unknown[]) {
    return [this, ...args];
  }

  @Tag('outer', 'route')
  @LockedTransactional('routed')
  @Tag('inner', 'guard')
  async routed(_id: number) {}

  callsPrivate() {
    return this.hidden();
  }

  @LockedTransactional('private')
  private async hidden() {
    return survey();
  }

  @LockedTransactional(function (this: { name: string }) {
    return `job:${this.name}`;
  })
  static async nightly() {
    return survey();
  }

  @LockedTransactional('throws')
  throws(error: Error): Promise<void> {
    throw error;
  }

  @Locked('b')
  @Locked('a')
  async twoLocks() {
    return survey();
  }

  @Locked({ key: 'stock:{0}', waitMs: 0 })
  @Transactional()
  async lockOutside(sku: number) {
    return { ...survey(), ...freeAfterCommit(`stock:${sku}`) };
  }

  @Transactional()
  @Locked({ key: 'stock:{0}', waitMs: 0 })
  async lockInside(sku: number) {
    return { ...survey(), ...freeAfterCommit(`stock:${sku}`) };
  }
}

describe('legacy decorators', () => {
  decoratorCases(useEmbeddedStack(), Service);

  it('keeps the types that the compiler recorded', () => {
    expect(Reflect.getMetadata('design:paramtypes', Service.prototype, 'routed')).to.deep.equal([Number]);
  });

  it('refuses a field and a getter where the class is defined', () => {
    const Misplaced = Locked('k') as (...args: unknown[]) => void;
    expect(() => {
      class WithField {
        @Misplaced
        deduct = async () => {};
      }
      return WithField;
    }).to.throw(TypeError, '@Locked decorates methods, and deduct is not one');
    expect(() => {
      class WithGetter {
        @Misplaced
        get total() {
          return Promise.resolve(1);
        }
      }
      return WithGetter;
    }).to.throw(TypeError, 'total is not one');
  });
});
