import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'chai';
import {
  afterCommit,
  current,
  Locked,
  LockedTransactional,
  Transactional,
  withLockedTransaction,
  withTransaction,
} from 'locked-transactional';
import { uniqueKey } from '../../support/stack';
import {
  Barrier,
  describeRaces,
  failureOf,
  increment,
  incrementIn,
  isBusyFor,
  newCounter,
  refuse,
  Refused,
} from '../../support/race';

const ODD_KEYS = ['o\'brien"; SELECT 1; --', '{a}{b}', '}{', 'two\r\nlines', '在庫:一二三', '🔒 $1 ? \\', 'a\0b|@'];

describeRaces('a holder, seen from another process', {}, (stack, peer) => {
  class Service {
    @LockedTransactional('{0}')
    async increment(key: string) {
      await increment(stack, key);
    }

    @Transactional()
    async inTransaction(work: () => Promise<unknown>) {
      await work();
    }

    @Locked('{0}')
    async underLock(_key: string, work: () => Promise<unknown>) {
      await work();
    }
  }
  const service = new Service();
  const outers: Record<string, (work: () => Promise<unknown>) => Promise<unknown>> = {
    '@Transactional': (work) => service.inTransaction(work),
    withTransaction,
    "the ORM's own transaction": (work) => stack.transaction(work),
  };

  for (const [name, outer] of Object.entries(outers)) {
    it(`keeps the key until ${name} commits, however late`, async () => {
      const key = await newCounter(stack);
      let waiter;
      await outer(async () => {
        await service.increment(key);
        expect(await isBusyFor(peer, key)).to.equal(true);
        waiter = incrementIn(peer, key);
      });
      expect(await waiter).to.equal(1);
      expect(await stack.rows.read(key)).to.equal(2);
    });

    it(`keeps the key until ${name} fails, and shows none of its work`, async () => {
      const key = await newCounter(stack);
      let waiter;
      const failing = outer(async () => {
        await service.increment(key);
        expect(await isBusyFor(peer, key)).to.equal(true);
        waiter = incrementIn(peer, key);
        await refuse();
      });
      expect(await failureOf(failing)).to.be.instanceOf(Refused);
      expect(await waiter).to.equal(0);
      expect(await stack.rows.read(key)).to.equal(1);
    });
  }

  it('guards the transaction of a method that @Locked calls', async () => {
    const key = uniqueKey();
    const look = async () => expect(await isBusyFor(peer, key)).to.equal(true);
    await service.underLock(key, () => service.inTransaction(look));
    expect(await isBusyFor(peer, key)).to.equal(false);
  });

  it('keeps the key for a child that nobody awaits', async () => {
    const key = await newCounter(stack);
    const barrier = new Barrier();
    const child = () => withTransaction(() => barrier.pass().then(() => increment(stack, key)));
    const parent = withLockedTransaction(key, () => void child());
    await barrier.reached;
    const busy = await isBusyFor(peer, key);
    const waiter = incrementIn(peer, key);
    barrier.open();
    await parent;
    expect([busy, await waiter]).to.deep.equal([true, 1]);
  });

  it('keeps a key that was taken in a savepoint that was undone', async () => {
    const key = uniqueKey();
    await withTransaction(async () => {
      const nested = withTransaction({ propagation: 'NESTED' }, () => withLockedTransaction(key, refuse));
      expect(await failureOf(nested)).to.be.instanceOf(Refused);
      expect(await isBusyFor(peer, key)).to.equal(true);
    });
    expect(await isBusyFor(peer, key)).to.equal(false);
  });

  it('has stored its work and freed the key when afterCommit runs, even after a hook that throws', async () => {
    const key = await newCounter(stack);
    let seen;
    await withLockedTransaction(key, async () => {
      afterCommit(refuse);
      afterCommit(async () => (seen = await incrementIn(peer, key, { waitMs: 0 })));
      await increment(stack, key);
    });
    expect(seen).to.equal(1);
  });

  it('keeps the key through a method that runs for three leases', async () => {
    const key = await newCounter(stack);
    const leaseMs = 700;
    let waiter;
    await withLockedTransaction({ key, leaseMs }, async () => {
      const seen = (await stack.rows.read(key))!;
      const lease = await stack.redis?.get(`mutex:${key}`);
      waiter = incrementIn(peer, key);
      await sleep(3 * leaseMs);
      expect(await stack.redis?.get(`mutex:${key}`)).to.equal(lease);
      expect(current()?.signal.aborted).to.equal(false);
      await stack.rows.update(key, seen + 1);
    });
    expect(await waiter).to.equal(1);
  });

  it('keeps keys with quotes, braces, newlines and CJK text', async () => {
    for (const key of ODD_KEYS.map((text) => text + uniqueKey())) {
      expect(await withLockedTransaction(key, () => isBusyFor(peer, key)), key).to.equal(true);
      expect(await isBusyFor(peer, key), key).to.equal(false);
    }
  });
});
