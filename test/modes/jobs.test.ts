import { expect } from 'chai';
import {
  current,
  DeadlockError,
  Locked,
  LockedTransactional,
  LockLostError,
  TransactionTimeoutError,
  withLock,
  withLockedTransaction,
  withTransaction,
} from 'locked-transactional';
import { count, postgresTargets } from '../support/faults/inspect';
import { startPgBouncer } from '../support/faults/pgbouncer';
import { startPeer, type Peer } from '../support/peer';
import {
  Barrier,
  describeRaces,
  failureOf,
  increment,
  newCounter,
  queued,
  Refused,
  refuse,
  SERVERS,
  until,
} from '../support/race';
import { databaseUrl, uniqueKey, type Stack } from '../support/stack';
import { getsIn, here, hold, useOwnRedis } from './support';

const GUARDED = { plain: true, guard: true };
const POOL_SIZE = 4;
const forever = () => new Promise<never>(() => {});

function guardCases(stack: Stack, peer: Peer) {
  it('keeps other processes out, while its statements and transactions commit one by one', async () => {
    const key = await newCounter(stack);
    const seenByPeer = () => peer.run(({ rows }, key) => rows.read(key), key);
    await withLock({ key, guard: true }, async () => {
      expect(current()?.inTransaction).to.equal(false);
      await increment(stack, key);
      await failureOf(stack.rows.insert(key, 0));
      await failureOf(withTransaction(() => increment(stack, key).then(refuse)));
      await Promise.all(
        [1, 2, 3].map(() => withTransaction({ isolation: 'SERIALIZABLE' }, () => increment(stack, key))),
      );
      await withLock({ key: `${key}:inner`, guard: true }, () =>
        withLockedTransaction(key, () => increment(stack, key)),
      );
      expect(await seenByPeer()).to.equal(5);
      expect([await getsIn(peer, { key, ...GUARDED }), await getsIn(peer, { key })]).to.deep.equal([false, false]);
      expect(await getsIn(peer, { key: `${key}:inner` })).to.equal(true);
    });
    expect(await getsIn(peer, { key, ...GUARDED })).to.equal(true);
  });

  it('serves the work of a pool full of holders', async () => {
    const barriers = Array.from({ length: POOL_SIZE }, () => new Barrier());
    const keys = await Promise.all(barriers.map(() => newCounter(stack)));
    const holders = barriers.map((barrier, index) =>
      withLock({ key: keys[index], guard: true }, async () => {
        await barrier.pass();
        await increment(stack, keys[index]);
        return stack.transaction(() => increment(stack, keys[index]));
      }),
    );
    await Promise.all(barriers.map(({ reached }) => reached));
    barriers.forEach((barrier) => barrier.open());
    expect(await Promise.all(holders)).to.deep.equal([1, 1, 1, 1]);
  });
}

describeRaces('guard: true', { dialects: SERVERS, options: () => ({ poolSize: POOL_SIZE }) }, (stack, peer) => {
  guardCases(stack, peer);

  it('refuses work that needs another connection when holders fill the pool', async () => {
    const barriers = Array.from({ length: POOL_SIZE }, () => new Barrier());
    const statement =
      stack.options.dialect === 'postgres' ? 'VACUUM counter' : 'CREATE TABLE IF NOT EXISTS counter (id int)';
    const holders = barriers.map(({ pass }) =>
      withLock({ key: uniqueKey(), guard: true, waitMs: 300 }, () => pass().then(() => stack.query(statement))).then(
        () => 'done',
        (error) => `${error.status} ${/guard: true .*keep all/.test(error.message)}`,
      ),
    );
    await Promise.all(barriers.map(({ reached }) => reached));
    barriers.forEach((barrier) => barrier.open());
    const answers = await Promise.all(holders);
    expect(answers).to.include('503 true');
    expect(['done', '503 true']).to.include.members(answers);
  });
});

describe('guard: true behind PgBouncer in transaction mode', () => {
  let bouncer: Awaited<ReturnType<typeof startPgBouncer>>;
  before(async () => postgresTargets.length > 0 && (bouncer = await startPgBouncer(await databaseUrl('postgres'), 12)));
  after(() => bouncer?.stop());
  const options = () => ({ url: bouncer.url, poolSize: POOL_SIZE });

  describeRaces('a holder', { dialects: ['postgres'], redis: false, options }, (stack, peer) => {
    guardCases(stack, peer);

    it('has no snapshot or xid that would hold back VACUUM, whatever has run inside it', async () => {
      const key = await newCounter(stack);
      const blocking =
        "SELECT 1 AS one FROM pg_stat_activity WHERE pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory') " +
        'AND (backend_xmin IS NOT NULL OR backend_xid IS NOT NULL)';
      const holdsBack = async () => (await peer.run(({ query }, sql) => query(sql), blocking)).length > 0;
      const isolation = 'REPEATABLE READ';
      const steps = [
        () => {},
        () => increment(stack, key),
        () => withLockedTransaction({ key: `${key}:x`, isolation }, () => increment(stack, key)),
        () =>
          failureOf(withLockedTransaction({ key: `${key}:x`, isolation }, () => increment(stack, key).then(refuse))),
        () => stack.query('VACUUM counter'),
      ];
      await withLock({ key, guard: true }, async () => {
        for (const step of steps) expect((await step(), await holdsBack()), String(step)).to.equal(false);
        expect(await withTransaction(() => increment(stack, key).then(holdsBack))).to.equal(true);
      });
      expect(await count(stack, "pg_locks WHERE locktype = 'advisory'")).to.equal(0);
    });
  });
});

describeRaces('guard: true on a file of SQLite', { dialects: ['sqlite'] }, () => {
  it('is refused, with the cure', async () => {
    const error = await failureOf(withLock({ key: uniqueKey(), guard: true }, refuse));
    expect(error).to.be.instanceOf(TypeError);
    expect(error.message).to.contain('redisLocks');
  });
});

describeRaces('holdAtLeastMs', { dialects: SERVERS }, (stack, peer) => {
  it("keeps the batch's next call out, if a joined call sets it", async () => {
    const key = uniqueKey();
    const member = () => withLock({ key, holdAtLeastMs: 300 }, async () => performance.now());
    const [first, second] = await Promise.all(await queued(key, [member, member]));
    expect(second - first).to.be.above(200);
  });

  for (const how of [{}, GUARDED]) {
    it(`keeps other processes out after the answer, even an error, with ${JSON.stringify(how)}`, async () => {
      const key = uniqueKey();
      const lock = 'plain' in how ? withLock : withLockedTransaction;
      const guard = 'plain' in how;
      expect(await failureOf(lock({ key, guard, holdAtLeastMs: 60_000 }, refuse))).to.be.instanceOf(Refused);
      expect([await getsIn(peer, { key, ...how }), await getsIn(here(stack), { key, ...how })]).to.deep.equal([
        false,
        false,
      ]);
      await stack.handle.evict(key);
      const start = Date.now();
      await lock({ key, guard, holdAtLeastMs: 300 }, () => stack.rows.insert(key, 1));
      const [seen, at] = await peer.run(
        ({ withLockedTransaction, rows }, key) =>
          withLockedTransaction(key, async () => [await rows.read(key), Date.now()]),
        key,
      );
      expect([seen, at! - start >= 299]).to.deep.equal([1, true]);
    });
  }

  it("does not keep a call's own retry out", async () => {
    let attempts = 0;
    const key = uniqueKey();
    await withLockedTransaction({ key, holdAtLeastMs: 60_000, waitMs: 0, retry: true }, () => {
      if (++attempts === 1) throw new DeadlockError('Once.');
    });
    expect([attempts, await getsIn(peer, { key })]).to.deep.equal([2, false]);
    await stack.handle.evict(key);
  });

  it("of an outer call is not ended by an inner call's retry", async () => {
    const key = uniqueKey();
    let attempts = 0;
    await withLock({ key, guard: true, holdAtLeastMs: 60_000 }, () =>
      withLockedTransaction({ key, holdAtLeastMs: 1, retry: true }, () => {
        if (++attempts === 1) throw new DeadlockError('Once.');
      }),
    );
    expect(await getsIn(peer, { key })).to.equal(false);
    await stack.handle.evict(key);
  });

  it('inside a plain lock with no guard needs a lease', async () => {
    const key = uniqueKey();
    const call = withLock({ key, guard: false }, () => withLockedTransaction({ key, holdAtLeastMs: 60_000 }, () => {}));
    if (!stack.redis) return void expect((await failureOf(call)).message).to.contain('Give that call guard: true');
    await call;
    expect(await getsIn(peer, { key })).to.equal(false);
    await stack.handle.evict(key);
  });

  it('outlasts its process in Redis, and ends with it in the database', async () => {
    const key = uniqueKey();
    const leaving = await startPeer(stack.options);
    expect(await getsIn(leaving, { key, ...GUARDED, holdAtLeastMs: 60_000 })).to.equal(true);
    await leaving.close();
    expect(await getsIn(peer, { key, ...GUARDED })).to.equal(!stack.redis);
    if (stack.redis) expect(await stack.redis.pttl(`mutex:${key}`)).to.be.within(30_000, 60_000);
  });
});

describe('a guarded plain lock and a flush of Redis', () => {
  describeRaces('the holder', { dialects: SERVERS, redis: true, options: useOwnRedis() }, (stack, peer) => {
    for (const guard of [true, false]) {
      it(guard ? 'keeps the key' : 'loses it without the option', async () => {
        const wanted = { key: uniqueKey(), plain: true, guard, leaseMs: 120_000 };
        const holder = await hold(peer, wanted);
        await stack.redis!.flushall();
        expect(await getsIn(here(stack), wanted)).to.equal(!guard);
        await holder.finish();
      });
    }
  });
});

describeRaces('timeoutMs on a plain lock', { dialects: SERVERS }, (stack, peer) => {
  for (const guard of [false, true]) {
    it(`frees the key, cancels a stuck write and refuses later ones, with guard: ${guard}`, async () => {
      const key = await newCounter(stack);
      const rowLocked = peer.run(
        ({ withTransaction, rows, pause }, key) => withTransaction(() => rows.update(key, 1).then(() => pause(key))),
        key,
      );
      await peer.reached(key);
      let writes!: Promise<Error[]>;
      const method = async () => [
        await failureOf(withTransaction(() => stack.rows.update(key, 2))),
        await failureOf(stack.rows.update(key, 3)),
      ];
      const error = await failureOf(withLock({ key, guard, timeoutMs: 300 }, () => (writes = method()).then(forever)));
      expect(error).to.be.instanceOf(TransactionTimeoutError);
      expect(await getsIn(peer, { key, waitMs: 20_000 })).to.equal(true);
      for (const refusal of await writes) expect(refusal).to.be.instanceOf(LockLostError);
      peer.resume(key);
      await rowLocked;
      expect(await stack.rows.read(key)).to.equal(1);
    });
  }

  it('rolls back a transaction that it has joined, since that keeps the key', async () => {
    const key = uniqueKey();
    const outer = withTransaction(async () => {
      await stack.rows.insert(key, 1);
      await withLock({ key, timeoutMs: 50 }, forever).catch(() => {});
    });
    expect(await failureOf(outer)).to.be.instanceOf(TransactionTimeoutError);
    expect([await stack.rows.read(key), await getsIn(peer, { key })]).to.deep.equal([undefined, true]);
  });

  it('bounds a child that outlives the method, and a locked transaction that begins none', async () => {
    const key = uniqueKey();
    const barrier = new Barrier();
    let child!: Promise<Error>;
    await withLock({ key, timeoutMs: 1000, guard: true }, () => {
      child = failureOf(withTransaction(barrier.pass));
      return barrier.reached;
    });
    expect([(await child).name, await getsIn(peer, { key, waitMs: 20_000 })]).to.deep.equal(['LockLostError', true]);
    const hung = withLockedTransaction({ key, propagation: 'SUPPORTS', timeoutMs: 20, guard: false }, forever);
    expect(await failureOf(hung)).to.be.instanceOf(TransactionTimeoutError);
  });

  it('lets close() return', async () => {
    const closing = await startPeer(stack.options);
    const hung = closing.run(
      ({ withLock }, key) => withLock({ key, timeoutMs: 50 }, () => new Promise(() => {})),
      uniqueKey(),
    );
    expect((await failureOf(hung)).name).to.equal('TransactionTimeoutError');
    await closing.close();
  });
});

describeRaces('a plain lock with neither a store nor a guard', { redis: false }, (stack) => {
  it('warns once that it covers one process, unless it says guard: false or its method has a transaction', async () => {
    const warnings: string[] = [];
    const listen = ({ message }: Error) => warnings.push(message);
    process.on('warning', listen);
    await stack.transaction(() => withLock('joined', () => {}));
    await withLock({ key: 'meant', guard: false }, () => {});
    class Stacked {
      @Locked('outer')
      @LockedTransactional('inner')
      async run() {}
    }
    await new Stacked().run();
    for (const key of ['first', 'second']) await withLock(key, () => {});
    await until('the warning has come', () => warnings.length);
    process.off('warning', listen);
    expect(warnings).to.have.length(1);
    expect(warnings[0]).to.match(/"first".*this process only.*guard: true/);
  });
});
