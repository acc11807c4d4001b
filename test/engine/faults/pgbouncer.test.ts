import { expect } from 'chai';
import { detach, withLockedTransaction, withTransaction, type Isolation } from 'locked-transactional';
import { startPeer, type Peer, type PeerContext } from '../../support/peer';
import { refuse } from '../../support/race';
import { databaseUrl, openStack, type Stack } from '../../support/stack';
import { count, expectNothingLeft, postgresTargets, until } from '../../support/faults/inspect';
import { startPgBouncer } from '../../support/faults/pgbouncer';
import { answerTo, barrier, increment, localPeer, newCounter, stopwatch } from '../../support/faults/scene';

const SESSIONS = 4;
const LEASE_MS = 1000;
const LEVELS: Isolation[] = ['READ COMMITTED', 'REPEATABLE READ', 'SERIALIZABLE'];

function add({ withLockedTransaction, rows, query }: PeerContext, key: string, isolation: Isolation, times: number) {
  const once = async () => {
    await rows.update(key, (await rows.read(key))! + 1);
    return (await query("SELECT upper(current_setting('transaction_isolation')) AS level"))[0].level;
  };
  return Promise.all(Array.from({ length: times }, () => withLockedTransaction({ key, isolation }, once)));
}

function hold(
  { withLockedTransaction, rows, pause }: PeerContext,
  key: string,
  isolation: Isolation,
  leaseMs?: number,
) {
  return withLockedTransaction({ key, isolation, leaseMs }, () => rows.update(key, 100).then(() => pause(key)));
}

// Without Redis, so that nothing but the guard keeps the processes apart.
for (const target of postgresTargets) {
  describe(`PgBouncer in transaction mode: ${target.orm}`, () => {
    let bouncer: Awaited<ReturnType<typeof startPgBouncer>>;
    let stack: Stack;
    let peer: Peer;
    const victims: Peer[] = [];

    before(async function () {
      this.timeout(600_000);
      bouncer = await startPgBouncer(await databaseUrl('postgres'), SESSIONS);
      stack = await openStack({ ...target, url: bouncer.url, defaults: { waitMs: 30_000 } });
      peer = await startPeer(stack.options);
    });
    after(async () => {
      await Promise.all([peer, ...victims].map((each) => each?.kill()));
      await stack?.close();
      await bouncer?.stop();
    });

    it("lets a child commit beside its parent's queue of statements, which is longer than a lease", async () => {
      const key = await newCounter(stack);
      const slow = () => stack.query('SELECT 1 AS one FROM pg_sleep(0.5)');
      await withLockedTransaction({ key, leaseMs: LEASE_MS }, () => {
        const child = withTransaction({ propagation: 'REQUIRES_NEW' }, async () => {
          await stack.query('SELECT 1 AS one FROM pg_sleep(0.85)');
          await increment(stack, key);
        });
        return Promise.all([child, ...Array.from({ length: 5 }, slow)]);
      });
      expect(await stack.rows.read(key)).to.equal(1);
    });

    const guardIsAwaited = () => until('a guard is waited for', () => count(stack, 'pg_locks WHERE NOT granted'));

    for (const isolation of LEVELS) {
      it(`keeps two processes apart under ${isolation}`, async () => {
        const key = await newCounter(stack);
        const levels = await Promise.all([localPeer(stack), peer].map((side) => side.run(add, key, isolation, 25)));
        expect([...new Set(levels.flat())]).to.deep.equal([isolation]);
        expect(await stack.rows.read(key)).to.equal(50);
        await expectNothingLeft(stack, key);
      });
    }

    it('leaves no lock behind a killed holder or a killed waiter', async () => {
      const [held, awaited] = [await newCounter(stack), await newCounter(stack)];
      const victim = await startPeer(stack.options);
      victims.push(victim);
      const taken = barrier();
      const holder = withLockedTransaction(awaited, taken.pass);
      await taken.reached;
      void answerTo(victim.run(hold, held, 'REPEATABLE READ'));
      await victim.reached(held);
      // Under this level the waiter goes on to take a lock of the session, which the pooler would keep.
      void answerTo(victim.run(hold, awaited, 'REPEATABLE READ'));
      await guardIsAwaited().then(victim.kill).finally(taken.open);
      await holder;
      await expectNothingLeft(stack, held);
      for (const key of [held, awaited]) {
        await withLockedTransaction({ key, waitMs: 0 }, () => increment(stack, key));
        expect(await stack.rows.read(key)).to.equal(1);
      }
    });

    it('evicts a frozen holder', async () => {
      const key = await newCounter(stack);
      const frozen = answerTo(peer.run(hold, key, 'READ COMMITTED', LEASE_MS));
      await peer.reached(key);
      peer.signal('SIGSTOP');
      peer.resume(key);
      const waitedMs = await withLockedTransaction(key, stopwatch()).finally(() => peer.signal('SIGCONT'));
      expect(waitedMs).to.be.below(LEASE_MS + 800);
      expect(await frozen).to.equal('LockLostError');
      expect(await stack.rows.read(key)).to.equal(0);
    });

    it('evicts a waiter that has frozen, and then got the guard', async () => {
      const key = await newCounter(stack);
      let frozen!: Promise<string>;
      await withLockedTransaction(key, async () => {
        const options = { key, isolation: 'REPEATABLE READ', leaseMs: LEASE_MS } as const;
        frozen = answerTo(
          peer.run(({ withLockedTransaction }, options) => withLockedTransaction(options, () => {}), options),
        );
        await detach(guardIsAwaited);
        peer.signal('SIGSTOP');
      });
      const next = withLockedTransaction({ key, waitMs: 4 * LEASE_MS }, () => {});
      const answer = await answerTo(next).finally(() => peer.signal('SIGCONT'));
      await frozen;
      expect(answer).to.equal('done');
    });

    it('leaves no lock after the rollback of a key that was taken late', async () => {
      const key = await newCounter(stack);
      await answerTo(withTransaction(() => withLockedTransaction(key, () => increment(stack, key)).then(refuse)));
      await expectNothingLeft(stack, key);
    });

    it('leaves no lock or setting on any session after a wait that timed out', async () => {
      const key = await newCounter(stack);
      const holder = peer.run(hold, key, 'REPEATABLE READ');
      await peer.reached(key);
      for (const isolation of LEVELS) {
        const call = withLockedTransaction({ key, isolation, waitMs: 50 }, () => {});
        expect(await answerTo(call)).to.equal('LockTimeoutError');
      }
      peer.resume(key);
      await holder;
      let inside = 0;
      const changedSettings = async () => {
        inside += 1;
        await until('every session is in use', () => inside === SESSIONS);
        return count(stack, "pg_settings WHERE name LIKE '%timeout' AND setting <> reset_val");
      };
      const changed = await Promise.all(Array.from({ length: SESSIONS }, () => withTransaction(changedSettings)));
      expect(changed).to.deep.equal([0, 0, 0, 0]);
      await expectNothingLeft(stack, key);
    });
  });
}
