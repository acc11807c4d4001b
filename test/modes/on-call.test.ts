import { hostname } from 'node:os';
import { expect } from 'chai';
import { semaphore, withLockedTransaction } from 'locked-transactional';
import { count, postgresTargets } from '../support/faults/inspect';
import { startPgBouncer } from '../support/faults/pgbouncer';
import { startPeer, type Peer } from '../support/peer';
import { startProxy } from '../support/proxy';
import { describeRaces, failureOf, SERVERS, throughProxy, until } from '../support/race';
import { databaseUrl, openStack, uniqueKey, type Stack } from '../support/stack';
import { ask, getsIn, here, hold, useOwnRedis, type Ask } from './support';

const leaseMs = 1500;
const ODD = `*/ '; DROP TABLE counter; -- \\ ? $1 :a "在庫" \n\u001b[2J`;

async function untilNamed({ handle }: Stack, key: Parameters<Stack['handle']['inspect']>[0], holders = 1) {
  await until(
    'the holders have names',
    async () => (await handle.inspect(key)).filter(({ pid }) => pid > 0).length === holders,
  );
  return handle.inspect(key);
}

function onCallCases(stack: Stack, peer: Peer) {
  const kinds: Record<string, Partial<Ask>> = {
    'a transaction': {},
    'a sharer': { as: 'shared' },
    'the holder of a permit': { as: 1 },
    'a guarded plain lock': { plain: true, guard: true },
  };
  for (const [kind, how] of Object.entries(kinds)) {
    it(`names and evicts ${kind} in another process`, async () => {
      const key = uniqueKey(ODD);
      const named = how.as === 1 ? semaphore(key, 1) : key;
      const row = uniqueKey();
      const holder = await hold(peer, { key, leaseMs, ...how }, row);
      expect(await stack.handle.inspect(named)).to.have.length(1);
      const [found] = await untilNamed(stack, named);
      expect(found).to.include({ host: hostname(), pid: peer.pid, method: 'held' });
      const refusal = await failureOf(withLockedTransaction({ key: named, waitMs: 0 }, () => {}));
      expect(refusal.holder).to.include({ pid: peer.pid, method: 'held' });
      expect(refusal.key).to.equal(key);
      expect((await stack.handle.evict(named)).map(({ pid }) => pid)).to.deep.equal([peer.pid]);
      expect(await getsIn(here(stack), { key, as: how.as === 1 ? 1 : undefined })).to.equal(true);
      expect(await holder.answer).to.equal('LockLostError');
      await holder.finish();
      expect([await stack.rows.read(row), await stack.handle.evict(named)]).to.deep.equal([undefined, []]);
    });
  }
}

describeRaces('on call', { dialects: SERVERS }, (stack, peer) => {
  onCallCases(stack, peer);

  it('names a holder that is stuck in a statement, and each holder of a semaphore', async () => {
    const key = uniqueKey();
    const sleep = stack.options.dialect === 'postgres' ? 'SELECT 1 AS one FROM pg_sleep(50)' : 'SELECT SLEEP(50)';
    const stuck = peer.run(
      ({ withLockedTransaction, semaphore, query }, key, leaseMs, sql) =>
        withLockedTransaction({ key: semaphore(key, 3), leaseMs }, async function stuck() {
          await query(sql);
        }).catch((error) => error.name),
      key,
      leaseMs,
      sleep,
    );
    const own = await hold(here(stack), { key, as: 3 });
    const holders = await untilNamed(stack, semaphore(key, 3), 2);
    expect(holders.map(({ method }) => method)).to.have.members(['stuck', 'held']);
    expect(await stack.handle.inspect(key)).to.deep.equal([]);
    // All of them, whatever the number that is given.
    await stack.handle.evict(semaphore(key, 1));
    expect([await stuck, await own.answer]).to.deep.equal(['LockLostError', 'LockLostError']);
    await own.finish();
  });

  it('evicts a frozen holder, which stores nothing when it wakes', async () => {
    const key = uniqueKey();
    const frozen = await startPeer(stack.options);
    try {
      const holder = await hold(frozen, { key, leaseMs: 120_000 }, key);
      frozen.signal('SIGSTOP');
      await stack.handle.evict(key);
      expect(await getsIn(peer, { key })).to.equal(true);
      frozen.signal('SIGCONT');
      expect([await holder.finish(), await stack.rows.read(key)]).to.deep.equal(['LockLostError', undefined]);
    } finally {
      await frozen.kill();
    }
  });

  it('works while holders fill the pool', async () => {
    const keys = Array.from({ length: 10 }, () => uniqueKey());
    const holders = await Promise.all(keys.map((key) => hold(here(stack), { key })));
    expect(await stack.handle.evict(keys[0])).to.have.length(1);
    const answers = await Promise.all(holders.map(({ finish }) => finish()));
    expect(answers).to.deep.equal(keys.map((_, index) => (index ? 'done' : 'LockLostError')));
  });
});

describeRaces('notes', { dialects: SERVERS, redis: false }, (stack, peer) => {
  it('do not count the wait at the guard as held', async () => {
    const key = uniqueKey();
    const first = await hold(peer, { key, leaseMs });
    const second = ask(here(stack), { key });
    await untilNamed(stack, key);
    const freedAt = Date.now();
    await Promise.all([first.finish(), second.entered]);
    expect((await stack.handle.inspect(key))[0].heldMs).to.be.at.most(Date.now() - freedAt + 2);
    await second.finish();
  });

  it('leave the database with their holder', async () => {
    const key = uniqueKey();
    const holder = await hold(peer, { key, leaseMs });
    const [view, text] =
      stack.options.dialect === 'postgres' ? ['pg_stat_activity', 'query'] : ['information_schema.processlist', 'info'];
    const notes = () => count(stack, `${view} WHERE ${text} LIKE '/* locked-transactional%${key}%'`);
    await until('a note is shown', notes);
    await holder.finish();
    await until('no note is left', async () => (await notes()) === 0);
  });

  it('cost a short call nothing', () =>
    throughProxy(stack, async (proxied, proxy) => {
      let sent = false;
      void proxy
        .once('up', /locked-transactional \[|pg_locks|IS_USED_LOCK/, 'hold')
        .then(() => ((sent = true), proxy.restore()));
      for (let call = 0; call < 20; call += 1) await withLockedTransaction(uniqueKey(), () => proxied.rows.read('any'));
      expect(sent).to.equal(false);
      await withLockedTransaction({ key: uniqueKey(), leaseMs }, () => until('a long call sends its note', () => sent));
    }));
});

describe('on call with Redis', () => {
  describeRaces('a lease', { dialects: SERVERS, redis: true, options: useOwnRedis() }, (stack, peer) => {
    it('that was deleted leaves a holder that can still be named', async () => {
      const key = uniqueKey();
      const holder = await hold(peer, { key, leaseMs });
      await stack.redis!.del(`mutex:${key}`);
      expect((await untilNamed(stack, key))[0]).to.include({ pid: peer.pid, method: 'held' });
      expect(await holder.finish()).to.equal('done');
    });

    for (const as of [undefined, 'shared'] as const) {
      it(`with no guard is freed only when its ${as ?? 'exclusive'} holder has heard of the eviction`, async () => {
        const key = uniqueKey();
        const holder = await hold(peer, { key, as, plain: true, leaseMs }, key);
        await stack.handle.evict(key);
        expect(await getsIn(here(stack), { key })).to.equal(true);
        expect([await holder.finish(), await stack.rows.read(key)]).to.deep.equal(['LockLostError', undefined]);
      });
    }

    it('of another library is shown without a name, and freed', async () => {
      const key = uniqueKey();
      await stack.redis!.set(`mutex:${key}`, 'theirs');
      expect(await stack.handle.evict(key)).to.deep.equal([{ host: '', pid: 0, method: '(unknown)', heldMs: 0 }]);
      expect(await stack.redis!.exists(`mutex:${key}`)).to.equal(0);
    });
  });
});

describeRaces('a lease', { dialects: SERVERS, redis: true }, (stack, peer) => {
  it('of a plain lock stays until its holder has heard, although a transaction in it had a guard', async () => {
    const key = uniqueKey();
    const job = peer.run(
      ({ withLock, withTransaction, rows, pause }, key, leaseMs) =>
        withLock({ key, leaseMs }, async () => {
          await withTransaction(() => pause('inside'));
          await pause('between');
          await rows.insert(key, 1);
        }).catch((error) => error.name),
      key,
      4 * leaseMs,
    );
    await peer.reached('inside');
    await throughProxy(stack, async ({ handle, rows }, proxy) => {
      const killing = proxy.once('up', /pg_terminate_backend|KILL/, 'hold');
      const evicted = handle.evict(key);
      await killing;
      peer.resume('inside');
      await peer.reached('between');
      proxy.restore();
      await evicted;
      await withLockedTransaction({ key, waitMs: 0 }, async () => {
        peer.resume('between');
        expect([await job, await rows.read(key)]).to.deep.equal(['LockLostError', undefined]);
      });
    });
  });

  it('that cannot be reached leaves the database to go by', async () => {
    const key = uniqueKey();
    const redis = await startProxy(String(stack.options.redis));
    const cutOff = await openStack({ ...stack.options, redis: redis.url });
    // With no statement, a COMMIT could go out before the holder hears of the eviction, and its outcome be unknown.
    const holder = await hold(peer, { key }, key);
    await redis.close();
    try {
      expect(await cutOff.handle.evict(key)).to.have.length(1);
      expect(await holder.finish()).to.equal('LockLostError');
      expect((await failureOf(cutOff.handle.inspect(key))).name).to.equal('LockUnavailableError');
    } finally {
      await cutOff.close();
    }
  });
});

describe('on call behind PgBouncer', () => {
  let bouncer: Awaited<ReturnType<typeof startPgBouncer>>;
  before(async () => postgresTargets.length > 0 && (bouncer = await startPgBouncer(await databaseUrl('postgres'), 12)));
  after(() => bouncer?.stop());
  describeRaces(
    'inspect and evict',
    { dialects: ['postgres'], redis: false, options: () => ({ url: bouncer.url }) },
    onCallCases,
  );
});
