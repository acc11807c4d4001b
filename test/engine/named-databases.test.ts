import { expect } from 'chai';
import {
  afterCommit,
  Locked,
  LockedTransactional,
  Transactional,
  withLockedTransaction,
  withTransaction,
} from 'locked-transactional';
import { Barrier, failureOf, isLocked, refuse, useApp } from '../orms/typeorm/app';

describe('several databases', () => {
  const main = useApp('postgres');
  const north = useApp('sqlite', {}, { name: 'north' });
  const south = useApp('sqljs', {}, { name: 'south' });
  const stored = async () => (await Promise.all([main.names(), north.names(), south.names()])).map(String);

  it('opens a transaction in the named database alone', async () => {
    const everywhere = () => Promise.all([main.add('a'), north.add('a'), south.add('a')]).then(refuse);
    await failureOf(withLockedTransaction({ key: 'key', database: 'north' }, everywhere));
    expect(await stored()).to.deep.equal(['a', '', 'a']);
  });

  it("asks a function for each call's tenant, and keeps the tenants' keys apart", async () => {
    const tenants = { north, south };
    let tenant: keyof typeof tenants;
    class Service {
      @LockedTransactional({ key: 'key', database: () => tenant, waitMs: 0 })
      async add(name: string, then: () => Promise<void>) {
        await tenants[name as typeof tenant].add(name);
        await then();
      }
    }
    const barrier = new Barrier();
    const first = failureOf(new Service().add((tenant = 'north'), () => barrier.pass().then(refuse)));
    await barrier.reached;
    await new Service().add((tenant = 'south'), async () => {}).finally(() => barrier.open());
    await first;
    expect(await stored()).to.deep.equal(['', '', 'south']);
  });

  it('makes one call of two decorators whenever they name one database', async () => {
    const NEW = { propagation: 'REQUIRES_NEW' } as const;
    class Service {
      @Locked({ key: 'key', database: (name: string) => name })
      @Transactional({ ...NEW, database: () => 'default' })
      async byFunctions(name: string) {
        return name;
      }

      @Locked({ key: 'key', database: 'default' })
      @Transactional(NEW)
      async byName() {}
    }
    const service = new Service();
    // As two calls, the lock would join its caller, and the new transaction would run beside that one's writes.
    for (const call of [() => service.byFunctions('default'), () => service.byName()]) {
      expect((await failureOf(withLockedTransaction<unknown>('key', call))).name).to.equal('DeadlockError');
    }
    const inBoth = () =>
      withTransaction({ database: 'north' }, () => service.byFunctions('north').then(() => isLocked('key', 'north')));
    expect(await inBoth()).to.equal(true);
  });

  it('names the configured databases when it is given another', async () => {
    for (const database of ['east', () => 'east']) {
      expect((await failureOf(withTransaction({ database }, async () => {}))).message).to.match(/east[^]*north/);
    }
  });

  it("keeps a key until its own database's outermost transaction ends", async () => {
    const held = async () => [await isLocked('in main'), await isLocked('in north', 'north')];
    await withTransaction(async () => {
      await withTransaction({ database: 'north' }, async () => {
        await withLockedTransaction('in main', async () => {});
        await withLockedTransaction({ key: 'in north', database: 'north' }, async () => {});
        expect(await held()).to.deep.equal([true, true]);
      });
      expect(await held()).to.deep.equal([true, false]);
    });
    expect(await held()).to.deep.equal([false, false]);
  });

  it('commits each database on its own, with the hooks of the nearest transaction', async () => {
    const ran: string[] = [];
    const call = withTransaction(async () => {
      afterCommit(() => ran.push('main'));
      await withTransaction({ database: 'north' }, async () => {
        await Promise.all([main.add('a'), north.add('a')]);
        afterCommit(() => ran.push('north'));
      });
      await refuse();
    });
    await failureOf(call);
    expect([await stored(), ran]).to.deep.equal([['', 'a', ''], ['north']]);
  });

  it('is not doomed by a failure that it catches from another database', async () => {
    await withTransaction(() => failureOf(withTransaction({ database: 'south' }, refuse)).then(() => main.add('a')));
    expect(await stored()).to.deep.equal(['a', '', '']);
  });
});
