// A COMMIT that fails begins no next transaction, so a pooler takes back the session together with its kept guards.
import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'chai';
import { withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import { settlesWithin } from '../../../src/support/promises';
import { openSession } from '../../sql/raw-session';
import { startPgBouncer } from '../../support/faults/pgbouncer';
import { answerTo } from '../../support/faults/scene';
import { startPeer } from '../../support/peer';
import { Barrier, describeRaces, incrementIn, newCounter, until } from '../../support/race';
import { openStack, type Stack } from '../../support/stack';
import { BLOCKED_COMMIT } from '../invariant/support/blocked-commit';
import { AMOUNT, NEW, prepareSale, Scene } from '../invariant/support/scene';

/** Its rows are computed at COMMIT, under any level. */
const FAILS_AT_COMMIT = 'DECLARE failing CURSOR WITH HOLD FOR SELECT 1 / n FROM generate_series(0, 1) n';
const GUARDS =
  "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";

describeRaces(
  'a COMMIT that fails on a session that keeps a guard',
  { dialects: ['postgres'], redis: false },
  (direct, peer) => {
    const scene = new Scene(direct, peer);

    /** Sells in a guarded job, whose first attempt has a write skew with another transaction. */
    async function sellInJob(stack: Stack, key: string, afterRead?: () => Promise<unknown>): Promise<string> {
      const [one, other] = [await newCounter(stack), await newCounter(stack)];
      let attempts = 0;
      const job = withLock({ key, guard: true }, async () => {
        const sell = await prepareSale(stack, key);
        await afterRead?.();
        await withTransaction({ isolation: 'SERIALIZABLE', retry: true }, async () => {
          await sell();
          if ((attempts += 1) > 1) return;
          await stack.rows.read(one);
          await scene.outsider.run('BEGIN ISOLATION LEVEL SERIALIZABLE', `SELECT * FROM counter WHERE id = '${other}'`);
          await stack.rows.update(other, 1);
          await scene.outsider.run(`UPDATE counter SET value = 1 WHERE id = '${one}'`, 'COMMIT');
        });
      });
      return answerTo(job);
    }

    async function behindPooler(sessions: number, parameters = ''): Promise<Stack> {
      const bouncer = await startPgBouncer(direct.options.url!, sessions);
      scene.afterTest(bouncer.stop);
      const stack = await openStack({ ...direct.options, url: bouncer.url + parameters });
      scene.afterTest(stack.close);
      const clients = await Promise.all(Array.from({ length: sessions }, () => openSession('postgres', bouncer.url)));
      for (const client of clients) await client.run('BEGIN');
      for (const client of clients) await client.run('COMMIT').then(client.close);
      return stack;
    }

    it('keeps the key on a direct connection', async () => {
      const key = await newCounter(direct);
      expect([await sellInJob(direct, key), await direct.rows.read(key)]).to.deep.equal(['done', AMOUNT]);
    });

    // With a query_timeout, the library sends one message at a time.
    for (const parameters of ['', '?query_timeout=30000']) {
      it(`loses the key, and no update, if a rival waits at the pooler for that session${parameters && ', with query_timeout'}`, async () => {
        const stack = await behindPooler(1, parameters);
        const other = await startPeer(stack.options);
        scene.afterTest(other.kill);
        const key = await newCounter(stack);
        // A process's first call sends a statement before its BEGIN, which would use up its turn.
        await incrementIn(other, await newCounter(stack));
        let rival!: Promise<unknown>;
        // Time enough to reach the pooler's queue.
        const answer = await sellInJob(stack, key, () => ((rival = incrementIn(other, key)), sleep(300)));
        await rival;
        expect([answer, await stack.rows.read(key)]).to.deep.equal(['LockLostError', 1]);
      });

      it(`leaves no guard on a session of the pooler${parameters && ', with query_timeout'}`, async () => {
        const stack = await behindPooler(3, parameters);
        expect(await sellInJob(stack, await newCounter(stack))).to.equal('LockLostError');
        await until('no guard is left', async () => Number(await scene.outsider.value(GUARDS)) === 0);
      });
    }

    it("refuses a child at once, and frees the key, while a stranger has its parent's session", async () => {
      const stack = await behindPooler(2, '?query_timeout=30000');
      const key = await newCounter(stack);
      const stranger = await openSession('postgres', stack.options.url!);
      scene.afterTest(stranger.close);
      const [hasRead, sessionLent] = [new Barrier(), new Barrier()];
      let child!: Promise<string>;
      const parent = withLockedTransaction(key, async () => {
        const sale = async () => {
          const sell = await prepareSale(stack, key);
          hasRead.open();
          await sessionLent.pass().then(sell);
        };
        child = answerTo(withTransaction(NEW, sale));
        await hasRead.pass();
        await stack.query(FAILS_AT_COMMIT);
        stranger.run('BEGIN').then(
          () => sessionLent.open(),
          () => sessionLent.open(),
        );
        // Time enough to reach the pooler's queue.
        await sleep(100);
      });
      expect([await answerTo(parent), await child])
        .to.have.length(2)
        .and.include('LockLostError')
        .and.not.include('done');
      await until('no guard is left', async () => Number(await scene.outsider.value(GUARDS)) === 0);
    });

    it("leaves the guard in place while a child's COMMIT is under way", async () => {
      const { prepare, write, block, unblock, commitWaits } = BLOCKED_COMMIT.postgres;
      await scene.outsider.run(...prepare);
      const stack = await behindPooler(3, '?query_timeout=30000');
      const key = await newCounter(stack);
      const blocker = await openSession('postgres', direct.options.url!);
      scene.afterTest(blocker.close);
      await blocker.run(...block);
      let child!: Promise<string>;
      const parent = withLockedTransaction(key, async () => {
        child = answerTo(
          withTransaction(NEW, async () => (await prepareSale(stack, key))().then(() => stack.query(write))),
        );
        await until("the child's COMMIT waits", async () => Number(await scene.outsider.value(commitWaits)));
        await stack.query(FAILS_AT_COMMIT);
      });
      expect(await answerTo(parent)).not.to.equal('done');
      const rival = incrementIn(peer, key);
      // Time enough for a rival that gets in to read the old row.
      await settlesWithin(rival, 600);
      await blocker.run(unblock);
      expect([await child, await rival]).to.deep.equal(['done', AMOUNT]);
    });

    it('is not confused with one that succeeds behind a pooler', async () => {
      const stack = await behindPooler(3);
      const key = await newCounter(stack);
      await withLock({ key, guard: true }, async () => {
        for (const readOnly of [false, true, false]) {
          await withTransaction({ isolation: 'SERIALIZABLE', readOnly }, async () => {
            expect(await stack.query("SELECT current_setting('transaction_read_only') AS mode")).to.deep.equal([
              { mode: readOnly ? 'on' : 'off' },
            ]);
            if (!readOnly) await (await prepareSale(stack, key))();
          });
          expect(Number(await scene.outsider.value(GUARDS))).to.equal(1);
        }
      });
      expect([await stack.rows.read(key), Number(await scene.outsider.value(GUARDS))]).to.deep.equal([2 * AMOUNT, 0]);
    });
  },
);
