import { expect } from 'chai';
import {
  configure,
  detach,
  Locked,
  LockedTransactional,
  Transactional,
  withLockedTransaction,
  withTransaction,
  type Handle,
} from 'locked-transactional';
import { open } from '../../support/backends/typeorm';
import { answerTo } from '../../support/faults/scene';
import { describeRaces, increment, newCounter, SERVERS } from '../../support/race';

type Work = () => Promise<unknown>;

const NEW = { propagation: 'REQUIRES_NEW' } as const;
const ACME = { database: 'acme' } as const;

class Alone {
  @Locked('{0}')
  @Locked('user:{0}')
  @Transactional(NEW)
  async twoLocks(_key: string, work: Work) {
    return work();
  }

  @Locked('{0}')
  @Locked('shop:{0}')
  @LockedTransactional({ key: 'user:{0}', ...NEW })
  async threeLocks(_key: string, work: Work) {
    return work();
  }
}

describeRaces('several locks on a method with a new transaction', { dialects: SERVERS, redis: false }, (stack) => {
  for (const name of ['twoLocks', 'threeLocks'] as const) {
    it(`${name} is refused a key of the transaction that it leaves`, async () => {
      const key = await newCounter(stack);
      const answer = await withTransaction(async () => {
        await withLockedTransaction(key, () => stack.rows.read(key));
        return answerTo(new Alone()[name](key, () => increment(stack, key)));
      });
      expect(answer).to.equal('DeadlockError');
    });

    it(`${name} does not depend on the snapshot of that transaction`, async () => {
      const key = await newCounter(stack);
      await withTransaction({ isolation: 'REPEATABLE READ' }, async () => {
        await stack.rows.read(key);
        await new Alone()[name](key, () => increment(stack, key));
      });
      expect(await stack.rows.read(key)).to.equal(1);
    });
  }
});

class Tenant {
  @Locked('{0}')
  @Locked('user:{0}')
  @Transactional(ACME)
  async outermost(_key: string, work: Work) {
    return work();
  }

  @Transactional(ACME)
  @Locked('user:{0}')
  @Locked('{0}')
  async innermost(_key: string, work: Work) {
    return work();
  }

  @Transactional(ACME)
  async inHelpers(key: string, work: Work) {
    return this.helper(`other:${key}`, () => this.helper(key, work));
  }

  @Locked('{0}')
  async helper(_key: string, work: Work) {
    return work();
  }
}

describeRaces(
  "a lock that names no database, in a tenant's transaction",
  { dialects: SERVERS, orm: 'typeorm' },
  (stack) => {
    let tenant: Awaited<ReturnType<typeof open>>;
    let handle: Handle;
    before(async () => {
      tenant = await open({ ...stack.options, poolSize: 3, guard: true });
      const defaults = { isolation: 'READ COMMITTED' } as const;
      handle = configure({ name: 'acme', namespace: 'acme', database: tenant.database, locks: stack.locks, defaults });
    });
    after(() => handle.close().then(() => tenant.close()));

    for (const name of ['outermost', 'innermost', 'inHelpers'] as const) {
      it(`keeps out calls with the tenant's namespace and with its own: ${name}`, async () => {
        const key = await newCounter(stack);
        const ask = (options: object) =>
          detach(() => answerTo(withLockedTransaction({ key, waitMs: 0, ...options }, () => {})));
        const answers = await new Tenant()[name](key, async () => [await ask(ACME), await ask({})]);
        expect(answers).to.deep.equal(['LockTimeoutError', 'LockTimeoutError']);
      });
    }

    it("re-enters the tenant's key", async () => {
      const key = await newCounter(stack);
      const sell = () => new Tenant().helper(key, () => tenant.rows.update(key, 1));
      await withLockedTransaction({ key, ...ACME }, sell);
      expect(await stack.rows.read(key)).to.equal(1);
    });
  },
);
