import { randomBytes } from 'node:crypto';
import { inspect } from 'node:util';
import { expect } from 'chai';
import { beforeCommit, withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import { answerTo } from '../../support/faults/scene';
import { failureOf, increment, incrementIn, newCounter, refuse, Refused, until } from '../../support/race';
import { openSession } from '../../sql/raw-session';
import { uniqueKey, type Target } from '../../support/stack';
import { expectCleanPool } from './support/leftovers';
import { CHILDREN, LEASE_MS, NEW, prepareSale, TIMEOUT_MS, type Scene } from './support/scene';

const CONFLICT = [
  "DO $$ BEGIN RAISE SQLSTATE '40P01'; END $$",
  "SIGNAL SQLSTATE '40001' SET MYSQL_ERRNO = 1213, MESSAGE_TEXT = 'Deadlock found'",
];

interface Family {
  propagation?: (typeof CHILDREN)[number];
  leaseMs?: number;
  /** The parent's last step. */
  end?: () => unknown;
  /** Wraps the child's write. */
  around?: (write: () => Promise<unknown>) => Promise<unknown>;
}

export function outlivingCases(scene: Scene, { dialect }: Target): void {
  const { stack, peer } = scene;

  /** A locked call that ends while its child is between a read and a write. */
  function startFamily(key: string, { propagation = 'REQUIRES_NEW', leaseMs, end, around }: Family) {
    const hasRead = scene.barrier();
    const sell = async () => {
      const write = await prepareSale(stack, key);
      await hasRead.pass();
      await (around ? around(write) : write());
    };
    let child!: Promise<string>;
    const parent = withLockedTransaction({ key, leaseMs }, async () => {
      child = answerTo(withTransaction({ propagation }, sell));
      await Promise.race([hasRead.reached, child]);
      await stack.rows.insert(`${key}:parent`, 1);
      await end?.();
    });
    const expectChildKeepsKey = async () => {
      const rival = await scene.challenge(key);
      hasRead.open();
      expect(await child, "the child's answer").to.equal('done');
      await rival.expectKeptOut();
    };
    return { parent, expectChildKeepsKey };
  }

  it('answers "done" to a call that joins in the very turn in which COMMIT gets the connection', async () => {
    for (let turns = 0; turns < 8; turns += 1) {
      const key = await newCounter(stack);
      const join = async () => {
        await stack.query('SELECT 1 AS one');
        for (let turn = 0; turn < turns; turn += 1) await null;
        await withLockedTransaction(key, () => increment(stack, key));
      };
      let late!: Promise<string>;
      await withLockedTransaction(key, () => ((late = answerTo(join())), new Promise(process.nextTick)));
      expect([await late, await stack.rows.read(key)], `after ${turns} turns`).to.deep.equal(['done', 1]);
    }
  });

  it('keeps a lock alone until its beforeCommit hook has ended', async () => {
    const key = await newCounter(stack);
    const sell = () => withLock(key, () => beforeCommit(() => increment(stack, key)));
    await Promise.all([sell(), sell(), sell()]);
    expect(await stack.rows.read(key)).to.equal(3);
  });

  describe('a child that outlives its parent', () => {
    for (const parent of ['has the guard', "works under its caller's"])
      it(`reads after the COMMIT of a parent that ${parent}, also when that queues behind unawaited statements`, async () => {
        const key = await newCounter(stack);
        const barrier = scene.barrier();
        let child!: Promise<unknown>;
        const method = async () => {
          await stack.rows.update(key, 1);
          child = withTransaction(NEW, () => barrier.pass().then(() => stack.rows.read(key)));
          await barrier.reached;
          const statements = Array.from({ length: 6 }, () => stack.query('SELECT 1 AS one').then(() => {}));
          void statements[0].then(() => barrier.open());
        };
        await withLockedTransaction(key, parent === 'has the guard' ? method : () => withTransaction(NEW, method));
        expect(await child).to.equal(1);
      });

    for (const propagation of CHILDREN) {
      it(`keeps the key under ${propagation}, while the parent commits and answers`, async () => {
        const key = await newCounter(stack);
        const { parent, expectChildKeepsKey } = startFamily(key, { propagation });
        await parent;
        expect(await stack.rows.read(`${key}:parent`)).to.equal(1);
        await expectChildKeepsKey();
        await expectCleanPool(stack, key);
      });

      it(`keeps the key under ${propagation}, while the parent rolls back and answers`, async () => {
        const key = await newCounter(stack);
        const { parent, expectChildKeepsKey } = startFamily(key, { propagation, end: refuse });
        expect(await failureOf(parent)).to.be.instanceOf(Refused);
        // This would wait for the parent's row, or fail on it.
        await stack.rows.insert(`${key}:parent`, 2);
        await expectChildKeepsKey();
        await expectCleanPool(stack, key);
      });

      it(`re-enters the key under ${propagation}, ahead of a waiting rival`, async () => {
        const key = await newCounter(stack);
        const around = (write: () => Promise<unknown>) => withLockedTransaction({ key, waitMs: 5000 }, write);
        const { parent, expectChildKeepsKey } = startFamily(key, { propagation, around });
        await parent;
        await expectChildKeepsKey();
      });

      it(`reads under ${propagation} what the parent is committing`, async () => {
        const key = await newCounter(stack);
        const barrier = scene.barrier();
        let child!: Promise<number>;
        await withLockedTransaction(key, async () => {
          child = withTransaction({ propagation }, () => barrier.pass().then(() => increment(stack, key)));
          await barrier.reached;
          await increment(stack, key);
          setImmediate(() => barrier.open());
        });
        expect([await child, await stack.rows.read(key)]).to.deep.equal([1, 2]);
      });

      it(`keeps the key under ${propagation} if it has sent nothing when the parent ends`, async () => {
        const key = await newCounter(stack);
        const barrier = scene.barrier();
        let child!: Promise<string>;
        await withLockedTransaction(key, async () => {
          const write = await prepareSale(stack, key);
          child = answerTo(withTransaction({ propagation }, () => barrier.pass().then(write)));
        });
        const rival = await scene.challenge(key);
        barrier.open();
        expect(await child).to.equal('done');
        await rival.expectKeptOut();
        await expectCleanPool(stack, key);
      });
    }

    it("cannot re-enter the key through an older snapshot, even on its parent's connection", async () => {
      const key = await newCounter(stack);
      const [parentEnded, hasRead] = [scene.barrier(), scene.barrier()];
      const sell = () => withLockedTransaction(key, () => increment(stack, key));
      const siblings = async () => {
        await parentEnded.pass();
        const late = () => stack.rows.read(key).then(hasRead.pass).then(sell);
        const answer = answerTo(withTransaction({ isolation: 'REPEATABLE READ' }, late));
        await hasRead.reached;
        await sell();
        hasRead.open();
        return answer;
      };
      let child!: Promise<string>;
      await withLockedTransaction(
        key,
        () => void (child = withTransaction({ propagation: 'NOT_SUPPORTED' }, siblings)),
      );
      parentEnded.open();
      expect([await child, await stack.rows.read(key)]).to.deep.equal(['StaleSnapshotError', 1]);
    });

    it('raises an event that names detach() after a lease, and still keeps the key', async () => {
      const key = await newCounter(stack);
      const { parent, expectChildKeepsKey } = startFamily(key, { leaseMs: LEASE_MS });
      await parent;
      const holds = () => stack.events.filter(({ type, keys }) => type === 'longHold' && keys.includes(key));
      await until('a longHold event is raised', () => holds().length > 0);
      await expectChildKeepsKey();
      expect(holds()).to.have.length(1);
      expect(holds()[0]).to.have.property('advice').that.includes('detach()');
    });

    it("does not keep the parent's key while it waits for one of its own", async () => {
      const [key, own] = [await newCounter(stack), await newCounter(stack)];
      const release = await scene.holdInPeer(own);
      let child!: Promise<string>;
      await withLockedTransaction(key, async () => {
        child = answerTo(withLockedTransaction({ key: own, ...NEW }, () => increment(stack, own)));
        await scene.untilAwaited(own);
      });
      expect(await incrementIn(peer, key, { waitMs: 5000 })).to.equal(0);
      await release();
      expect([await child, await stack.rows.read(own)]).to.deep.equal(['done', 1]);
    });

    it('keeps the key of a plain lock further up, although it asks for one of its own', async () => {
      const key = await newCounter(stack);
      const hasRead = scene.barrier();
      const sell = async () => (await prepareSale(stack, key).finally(hasRead.pass))();
      const outer = withLock(key, async () => {
        let child!: Promise<unknown>;
        await withTransaction(() => void (child = withLockedTransaction({ key: uniqueKey(), ...NEW }, sell)));
        await child;
      });
      await Promise.race([hasRead.reached, outer]);
      const rival = await scene.challenge(key);
      hasRead.open();
      await outer;
      await rival.expectKeptOut();
    });

    it('keeps the key for its retry', async () => {
      const key = await newCounter(stack);
      const [started, hasRead] = [scene.barrier(), scene.barrier()];
      let attempts = 0;
      const sell = async () => {
        if (attempts++ === 0) await started.pass().then(() => stack.query(CONFLICT[dialect === 'postgres' ? 0 : 1]));
        await (
          await prepareSale(stack, key).finally(hasRead.pass)
        )();
      };
      let child!: Promise<unknown>;
      await withLockedTransaction(key, () => {
        child = withLockedTransaction({ key: uniqueKey(), retry: 2, ...NEW }, sell);
        return started.reached;
      });
      started.open();
      await Promise.race([hasRead.reached, child]);
      const rival = await scene.challenge(key);
      hasRead.open();
      await child;
      await rival.expectKeptOut();
    });

    it("reads afresh under the key on its parent's connection, which a sibling has pinged", async () => {
      const key = await newCounter(stack);
      const [parentEnded, begun] = [scene.barrier(), scene.barrier()];
      const sell = () => withLockedTransaction(key, () => increment(stack, key));
      const siblings = async () => {
        await parentEnded.pass();
        const late = withTransaction({ isolation: 'REPEATABLE READ' }, () => begun.pass().then(sell));
        await begun.reached;
        await sell();
        begun.open();
        return late;
      };
      let child!: Promise<number>;
      await withLockedTransaction(
        key,
        () => void (child = withTransaction({ propagation: 'NOT_SUPPORTED' }, siblings)),
      );
      parentEnded.open();
      expect([await child, await stack.rows.read(key)]).to.deep.equal([1, 2]);
    });

    // MySQL and MariaDB have no deferred constraints.
    if (dialect !== 'postgres') return;

    it('keeps the key while its COMMIT is delayed, although it has given up on the answer', async () => {
      const table = `once_${randomBytes(6).toString('hex')}`;
      await stack.query(`CREATE TABLE ${table} (id integer UNIQUE DEFERRABLE INITIALLY DEFERRED)`);
      scene.afterTest(() => stack.query(`DROP TABLE ${table}`));
      const key = await newCounter(stack);
      const blocker = await openSession(dialect, stack.options.url!);
      scene.afterTest(() => blocker.close());
      await blocker.run('BEGIN', `INSERT INTO ${table} VALUES (1)`);
      const sell = async () => {
        await (
          await prepareSale(stack, key)
        )();
        await stack.query(`INSERT INTO ${table} VALUES (1)`);
      };
      const parent = withLockedTransaction({ key, leaseMs: 1500 }, () =>
        withTransaction({ ...NEW, timeoutMs: TIMEOUT_MS }, sell),
      );
      expect(await answerTo(parent)).to.equal('CommitUnknownError');
      const rival = await scene.challenge(key);
      await blocker.run('ROLLBACK');
      await rival.expectKeptOut();
    });

    it("keeps the key when the server refuses the parent's COMMIT", async () => {
      const table = `once_${randomBytes(6).toString('hex')}`;
      await stack.query(`CREATE TABLE ${table} (id integer UNIQUE DEFERRABLE INITIALLY DEFERRED)`);
      scene.afterTest(() => stack.query(`DROP TABLE ${table}`));
      const key = await newCounter(stack);
      const end = () => stack.query(`INSERT INTO ${table} VALUES (1), (1)`);
      const { parent, expectChildKeepsKey } = startFamily(key, { end });
      expect(inspect(await failureOf(parent))).to.match(/unique/i);
      expect(await stack.rows.read(`${key}:parent`)).to.equal(undefined);
      await expectChildKeepsKey();
      await expectCleanPool(stack, key);
    });
  });
}
