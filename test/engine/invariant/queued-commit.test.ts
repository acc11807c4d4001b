// A COMMIT, or a write that commits by itself, that has not left the process must be checked when it does.
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'chai';
import { current, withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import { Query, type PoolClient } from 'pg';
import type { EntitySubscriberInterface, QueryRunner } from 'typeorm';
import { openSession } from '../../sql/raw-session';
import { answerTo } from '../../support/faults/scene';
import type { Peer } from '../../support/peer';
import { Barrier, describeRaces, newCounter, SERVERS, until } from '../../support/race';
import { openStack, type Stack } from '../../support/stack';
import { dataSourceOf, onOwnConnection } from './support/own-connection';
import { NEW } from './support/scene';
import { MANY_ROWS } from './support/streams';

type Work = (runner: QueryRunner) => Promise<unknown>;

/** Time for an early check to pass. The right result does not depend on it. */
const SETTLE_MS = 100;

const sale = (key: string) => `UPDATE counter SET value = 10 WHERE id = '${key}'`;
const evictIn = (peer: Peer, key: string) => peer.run(async ({ handle }, key) => void (await handle.evict(key)), key);

describeRaces("a child's COMMIT", { dialects: SERVERS, orm: 'typeorm', redis: false }, (stack, peer) => {
  const subscribe = (subscriber: EntitySubscriberInterface) => dataSourceOf(stack).subscribers.push(subscriber);
  afterEach(() => void dataSourceOf(stack).subscribers.splice(0));

  const inChild = (work: Work) => withTransaction(NEW, () => work(dataSourceOf(stack).manager.queryRunner!));
  const onOwnRunner = (work: Work) =>
    onOwnConnection(stack, async (own) => {
      await own.startTransaction();
      await work(own);
      await own.commitTransaction();
    });

  /** `holdUp` keeps the COMMIT back until the barrier opens. */
  async function expectRefused(run: typeof inChild, holdUp: (runner: QueryRunner, barrier: Barrier) => unknown) {
    const key = await newCounter(stack);
    const [held, committing] = [new Barrier(), new Barrier()];
    committing.open();
    let child!: Promise<string>;
    const work: Work = async (runner) => {
      await runner.query(sale(key));
      await holdUp(runner, held);
      subscribe({ beforeTransactionCommit: committing.pass });
    };
    const parent = answerTo(withLockedTransaction(key, () => (child = answerTo(run(work)))));
    await Promise.all([held.reached, committing.reached]);
    await evictIn(peer, key);
    expect(await parent).to.equal('LockLostError');
    held.open();
    expect([await child, await stack.rows.read(key)]).to.deep.equal(['LockLostError', 0]);
  }

  async function leaveStream(runner: QueryRunner, barrier: Barrier) {
    const rows = (await runner.stream(MANY_ROWS)).on('error', () => {});
    await rows[Symbol.asyncIterator]().next();
    void barrier.pass().then(() => rows.removeAllListeners('readable').resume());
  }

  it('is refused if the key is lost while it waits behind a stream', () => expectRefused(inChild, leaveStream));

  it("is refused so on the user's runner", () => expectRefused(onOwnRunner, leaveStream));

  it('is refused there behind a statement that nobody has awaited', async () => {
    const row = await newCounter(stack);
    const blocker = await openSession(stack.options.dialect, stack.options.url!);
    const lockRow = `UPDATE counter SET value = 1 WHERE id = '${row}'`;
    await blocker.run('BEGIN', lockRow);
    await expectRefused(onOwnRunner, async (runner, barrier) => {
      await new Promise<void>(
        (sent) => (subscribe({ beforeQuery: () => sent() }), void answerTo(runner.query(lockRow))),
      );
      await nextTurn();
      dataSourceOf(stack).subscribers.pop();
      void barrier.pass().then(() => blocker.close());
    });
  });

  it('is refused there as part of a write that waits behind a stream', async () => {
    const key = await newCounter(stack);
    const held = new Barrier();
    let child!: Promise<string>;
    const write: Work = (own) => leaveStream(own, held).then(() => own.query(sale(key)));
    const parent = answerTo(withLockedTransaction(key, () => (child = answerTo(onOwnConnection(stack, write)))));
    await held.reached;
    await evictIn(peer, key);
    expect(await parent).to.equal('LockLostError');
    held.open();
    expect([await child, await stack.rows.read(key)]).to.deep.equal(['LockLostError', 0]);
  });

  for (const subscribed of [false, true]) {
    it(`is refused there as part of a write behind one that waits${subscribed ? ', with a subscriber' : ''}`, async () => {
      const [key, row] = [await newCounter(stack), await newCounter(stack)];
      const blocker = await openSession(stack.options.dialect, stack.options.url!);
      await blocker.run('BEGIN', sale(row));
      if (subscribed) subscribe({ beforeQuery() {} });
      let child!: Promise<string[]>;
      const write = (own: QueryRunner) => Promise.all([row, key].map((id) => answerTo(own.query(sale(id)))));
      await answerTo(
        withLock({ key, guard: subscribed, timeoutMs: 300 }, () => (child = onOwnConnection(stack, write))),
      );
      await blocker.close();
      expect([(await child)[1], await stack.rows.read(key)]).to.deep.equal(['LockLostError', 0]);
    });
  }

  // TypeORM 0.3.20 sends a statement without waiting for them.
  if (process.env.PEERS === 'oldest') return;
  it('is refused there behind a subscriber', () =>
    expectRefused(onOwnRunner, (_, barrier) =>
      subscribe({ beforeQuery: ({ query }) => (query === 'COMMIT' ? barrier.pass() : undefined) }),
    ));
});

/** `write` gets SQL that waits until the key has been evicted, and the barrier to pass once its COMMIT is queued. */
async function expectRefusedInPg(
  stack: Stack,
  peer: Peer,
  lock: (key: string, work: () => unknown) => Promise<unknown>,
  write: (key: string, slow: string, queued: Barrier) => Promise<unknown>,
) {
  const [key, row] = [await newCounter(stack), await newCounter(stack)];
  const blocker = await openSession('postgres', stack.options.url!);
  await blocker.run('BEGIN', sale(row));
  const queued = new Barrier();
  queued.open();
  let child!: Promise<string>;
  let signal!: AbortSignal;
  const method = () => ((signal = current()!.signal), (child = answerTo(write(key, sale(row), queued))));
  const parent = answerTo(lock(key, method));
  await queued.reached;
  await evictIn(peer, key);
  await until('the loss is known', () => signal.aborted);
  await blocker.close();
  await parent;
  // With a query_timeout, the wait may run out first.
  expect([(await child) === 'done', await stack.rows.read(key)]).to.deep.equal([false, 0]);
}

describeRaces("a child's COMMIT in pg's queue", { dialects: ['postgres'], redis: false }, (direct, peer) => {
  it('is refused behind a statement that the driver has given up on', async () => {
    const stack = await openStack({ ...direct.options, url: `${direct.options.url}?query_timeout=2000` });
    await expectRefusedInPg(stack, peer, withLockedTransaction, (key, slow, queued) =>
      withTransaction(NEW, async () => {
        await stack.query(sale(key));
        await answerTo(stack.query(slow)).then(queued.pass);
      }),
    ).finally(() => stack.close());
  });
});

describeRaces("a COMMIT on the user's client", { dialects: ['postgres'], orm: 'pg', redis: false }, (stack, peer) => {
  const job = (key: string, work: () => unknown) => withLock({ key, guard: true }, work);

  it('is refused behind a submitted query', () =>
    expectRefusedInPg(stack, peer, job, (key, slow, queued) =>
      onOwnConnection(stack, async (own) => {
        const client: PoolClient = own;
        for (const sql of ['BEGIN', sale(key)]) await client.query(sql);
        client.query(new Query(slow)).on('error', () => {});
        const committed = client.query('COMMIT');
        await Promise.all([committed, sleep(SETTLE_MS).then(queued.pass)]);
      }),
    ));
});
