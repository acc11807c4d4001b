// A COMMIT that has not left the process must be checked when it does.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect } from 'chai';
import { withLockedTransaction, withTransaction } from 'locked-transactional';
import type { EntitySubscriberInterface, QueryRunner } from 'typeorm';
import { openSession } from '../../sql/raw-session';
import { answerTo } from '../../support/faults/scene';
import { Barrier, describeRaces, newCounter, SERVERS } from '../../support/race';
import { dataSourceOf, onOwnConnection } from './support/own-connection';
import { NEW } from './support/scene';
import { MANY_ROWS } from './support/streams';

type Work = (runner: QueryRunner) => Promise<unknown>;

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
      await runner.query(`UPDATE counter SET value = 10 WHERE id = '${key}'`);
      await holdUp(runner, held);
      subscribe({ beforeTransactionCommit: committing.pass });
    };
    const parent = answerTo(withLockedTransaction(key, () => (child = answerTo(run(work)))));
    await Promise.all([held.reached, committing.reached]);
    await peer.run(async ({ handle }, key) => void (await handle.evict(key)), key);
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

  it('is refused there behind a subscriber', () =>
    expectRefused(onOwnRunner, (_, barrier) =>
      subscribe({ beforeQuery: ({ query }) => (query === 'COMMIT' ? barrier.pass() : undefined) }),
    ));
});
