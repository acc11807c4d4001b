import { expect } from 'chai';
import { withLockedTransaction, withTransaction } from 'locked-transactional';
import { answerTo } from '../../support/faults/scene';
import { failureOf, incrementIn, newCounter } from '../../support/race';
import type { PeerContext } from '../../support/peer';
import { prepareFreeze } from './support/freeze';
import { AMOUNT, CHILDREN, LEASE_MS, TIMEOUT_MS, type Scene } from './support/scene';

interface Freezing {
  key: string;
  leaseMs: number;
  outlives: boolean;
  freezer: { module: string; path: string };
}

/** Freezes in a REQUIRES_NEW child that has written. Resolves with the child's answer. */
async function freezeInChild(context: PeerContext, { key, leaseMs, outlives, freezer }: Freezing) {
  const { withLockedTransaction, withTransaction, rows, tell, require } = context;
  let child!: Promise<unknown>;
  const parent: Promise<unknown> = withLockedTransaction({ key, leaseMs }, async () => {
    const seen = (await rows.read(key))!;
    child = withTransaction({ propagation: 'REQUIRES_NEW' }, async () => {
      if (outlives) await parent;
      await rows.update(key, seen + 10);
      await rows.insert(`${key}:receipt`, 1);
      tell(key);
      require(freezer.module).freezeWhile(freezer.path);
    });
    if (!outlives) await child;
  });
  const failure = await parent.catch((error) => error);
  if (!child) throw failure;
  return child.then(
    () => 'done',
    (error: Error) => error.name,
  );
}

/** Freezes in a child that has written, while the parent's session is busy. Resolves with the child's answer. */
async function freezeBesideStatement(context: PeerContext, key: string, freezer: Freezing['freezer'], sql: string[]) {
  const { withLockedTransaction, withTransaction, rows, query, tell, require } = context;
  let child!: Promise<string>;
  await withLockedTransaction(key, async () => {
    const [{ id }] = await query(sql[0]);
    await withTransaction({ propagation: 'REQUIRES_NEW' }, () => rows.insert(`${key}:session`, Number(id)));
    const slow = query(sql[1]);
    child = withTransaction({ propagation: 'REQUIRES_NEW' }, async () => {
      await rows.insert(`${key}:receipt`, 1);
      tell(key);
      require(freezer.module).freezeWhile(freezer.path);
    }).then(
      () => 'done',
      (error: Error) => error.name,
    );
    await Promise.all([slow, child]);
  }).catch(() => {});
  return child;
}

export function lostKeyCases(scene: Scene): void {
  const { stack, peer } = scene;

  describe('a method that has passed timeoutMs', () => {
    for (const propagation of CHILDREN) {
      it(`writes nothing through a ${propagation} child that it starts only then`, async () => {
        const key = await newCounter(stack);
        const barrier = scene.barrier();
        let child!: Promise<string>;
        const write = () => withTransaction({ propagation }, () => stack.rows.update(key, AMOUNT));
        const parent = withLockedTransaction({ key, timeoutMs: TIMEOUT_MS }, () => {
          // The method outlasts its timeout, so it does not matter whether the read was answered in time.
          const read = answerTo(stack.rows.read(key));
          return (child = answerTo(read.then(barrier.pass).then(write)));
        });
        expect((await failureOf(parent)).name).to.equal('TransactionTimeoutError');
        expect(await incrementIn(peer, key)).to.equal(0);
        barrier.open();
        expect([await child, await stack.rows.read(key)]).to.deep.equal(['LockLostError', 1]);
      });
    }

    it('stores nothing of a NOT_SUPPORTED write that was blocked on its own row', async () => {
      const key = await newCounter(stack);
      let child!: Promise<string>;
      const write = () => withTransaction({ propagation: 'NOT_SUPPORTED' }, () => stack.rows.update(key, AMOUNT));
      const parent = withLockedTransaction({ key, timeoutMs: TIMEOUT_MS }, () => {
        const rowLocked = answerTo(stack.rows.update(key, 5));
        return (child = answerTo(rowLocked.then(write)));
      });
      expect((await failureOf(parent)).name).to.equal('TransactionTimeoutError');
      expect([await child, await incrementIn(peer, key)]).to.deep.equal(['LockLostError', 0]);
      expect(await stack.rows.read(key)).to.equal(1);
    });
  });

  it("stores nothing of a child whose parent's session is ended in the middle of a statement", async () => {
    const key = await newCounter(stack);
    const { freezer, thaw } = prepareFreeze(scene);
    const postgres = stack.options.dialect === 'postgres';
    const sql = postgres
      ? ['SELECT pg_backend_pid() AS id', 'SELECT 1 FROM pg_sleep(30)']
      : ['SELECT CONNECTION_ID() AS id', 'SELECT SLEEP(30)'];
    const child = peer.run(freezeBesideStatement, key, freezer, sql);
    await Promise.race([peer.reached(key), child]);
    const id = await stack.rows.read(`${key}:session`);
    await scene.outsider.run(postgres ? `SELECT pg_terminate_backend(${id})` : `KILL ${id}`);
    await stack.redis?.del(`mutex:${key}`);
    await withLockedTransaction(key, () => {});
    thaw();
    expect([await child, await stack.rows.read(`${key}:receipt`)]).to.deep.equal(['LockLostError', undefined]);
  });

  describe('an event loop that blocks past leaseMs', () => {
    for (const outlives of [false, true]) {
      const which = outlives ? 'a child that has outlived its parent' : 'an awaited child';
      it(`lets the rival in, and rolls back the write of ${which}`, async () => {
        const key = await newCounter(stack);
        const { freezer, thaw } = prepareFreeze(scene);
        const child = peer.run(freezeInChild, { key, leaseMs: LEASE_MS, outlives, freezer });
        await Promise.race([peer.reached(key), child]);
        await withLockedTransaction(key, async () => {
          const seen = (await stack.rows.read(key))!;
          // The frozen child may still have the row locked.
          thaw();
          await stack.rows.update(key, seen + 1);
        });
        const outcome = [await child, await stack.rows.read(key), await stack.rows.read(`${key}:receipt`)];
        expect(outcome).to.deep.equal(['LockLostError', 1, undefined]);
      });
    }
  });
}
