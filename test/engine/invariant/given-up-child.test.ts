import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'chai';
import {
  afterRollback,
  current,
  withLock,
  withLockedTransaction,
  withTransaction,
  type Propagation,
} from 'locked-transactional';
import type { EntityManager } from 'typeorm';
import { openSession } from '../../sql/raw-session';
import { answerTo } from '../../support/faults/scene';
import { Barrier, describeRaces, increment, newCounter, SERVERS } from '../../support/race';
import { uniqueKey, type Stack } from '../../support/stack';
import { dataSourceOf, onOwnConnection, type Own } from './support/own-connection';

type Work = (key: string, pause: () => Promise<void>) => Promise<unknown>;

const TITLE = "a child that runs out of time under its parent's key";
const NEW = { propagation: 'REQUIRES_NEW' } as const;
const REFUSED = ['refused', 1];

/** Which of the two it gets depends on how far it had come when the time was up. */
const endOf = (answer: string) => answer.replace(/^(LockLost|TransactionEnded)Error$/, 'refused');
const obeySignal = () => sleep(20_000, 0, { signal: current()!.signal });
const child = (propagation: Propagation, work: () => Promise<unknown>) => withTransaction({ propagation }, work);

/** Runs the work in such a child, and then the parent's own sale. The work goes on after that. */
async function withFallback(stack: Stack, work: Work, beside?: () => Promise<unknown>) {
  const key = await newCounter(stack);
  const slow = new Barrier();
  let late!: Promise<string>;
  const method = () => Promise.all([(late = answerTo(work(key, slow.pass))), beside?.()]);
  await withLockedTransaction(key, async () => {
    expect(await answerTo(withTransaction({ ...NEW, timeoutMs: 200 }, method))).to.equal('TransactionTimeoutError');
    await withTransaction(NEW, () => increment(stack, key));
    slow.open();
    await late;
  });
  return [endOf(await late), await stack.rows.read(key)];
}

describeRaces(TITLE, { dialects: SERVERS, redis: false }, (stack) => {
  for (const propagation of ['REQUIRES_NEW', 'NOT_SUPPORTED'] as const) {
    const sell: Work = (key, pause) =>
      child(propagation, async () => {
        const seen = (await stack.rows.read(key))!;
        await pause().then(() => stack.rows.update(key, seen + 10));
      });

    it(`stops its ${propagation} child, which has read already`, async () => {
      expect(await withFallback(stack, sell)).to.deep.equal(REFUSED);
    });

    it(`stops its ${propagation} child even if its own method obeys the signal, and ends at once`, async () => {
      expect(await withFallback(stack, sell, obeySignal)).to.deep.equal(REFUSED);
    });
  }

  it('refuses a child that it starts later', async () => {
    const work: Work = (key, pause) => pause().then(() => child('NOT_SUPPORTED', () => stack.rows.update(key, 10)));
    expect(await withFallback(stack, work)).to.deep.equal(REFUSED);
  });

  it("rolls back its child's open transaction, which frees the row", async () => {
    const work: Work = (key, pause) => child('REQUIRES_NEW', () => stack.rows.update(key, 10).then(pause));
    expect(await withFallback(stack, work)).to.deep.equal(REFUSED);
  });

  it('stops its child that was waiting for a key, also if it has a key of its own', async () => {
    const [key, other] = [await newCounter(stack), uniqueKey()];
    const busy = new Barrier();
    const holder = withLockedTransaction(other, busy.pass);
    await busy.reached;
    let late!: Promise<string>;
    const method = () => {
      late = answerTo(withLockedTransaction({ key: other, ...NEW }, () => stack.rows.update(key, 10)));
      return Promise.all([late, obeySignal()]);
    };
    await withLockedTransaction(key, async () => {
      await answerTo(withLockedTransaction({ key: uniqueKey(), ...NEW, timeoutMs: 200 }, method));
      busy.open();
      await Promise.all([holder, late]);
    });
    expect([await late, await stack.rows.read(key)]).to.deep.equal(['LockLostError', 0]);
  });

  it('aborts the signal of its child, which no longer keeps the key', async () => {
    const key = uniqueKey();
    const slow = new Barrier();
    let signal!: AbortSignal;
    const hang = () => child('NOT_SUPPORTED', () => ((signal = current()!.signal), slow.pass()));
    await withLockedTransaction(key, () => answerTo(withTransaction({ ...NEW, timeoutMs: 50 }, hang)));
    const rival = await answerTo(withLockedTransaction({ key, waitMs: 2000 }, async () => {}));
    const { aborted } = signal;
    slow.open();
    expect([aborted, rival]).to.deep.equal([true, 'done']);
  });

  it('stores an audit row in afterRollback', async () => {
    const audit = uniqueKey();
    await withFallback(stack, (_, pause) => (afterRollback(() => stack.rows.insert(audit, 7)), pause()));
    expect(await stack.rows.read(audit)).to.equal(7);
  });
});

describeRaces(TITLE, { dialects: SERVERS, orm: 'typeorm', redis: false }, (stack) => {
  const sellByHand = (key: string, pause: () => Promise<void>, under = uniqueKey()) =>
    onOwnConnection(stack, async (runner) => {
      await runner.startTransaction('READ COMMITTED');
      await withLockedTransaction({ key: under, transaction: runner }, () => stack.rows.update(key, 10));
      await pause().then(() => runner.commitTransaction());
    });

  it('rolls back a transaction that it began by hand and passed to a call', async () => {
    expect(await withFallback(stack, sellByHand)).to.deep.equal(REFUSED);
  });

  it('is refused the COMMIT of a runner that no call has joined, although its method has ended', async () => {
    const sell: Work = (key, pause) =>
      onOwnConnection(stack, async (runner) => {
        await runner.startTransaction();
        await pause().then(() => runner.query(`UPDATE counter SET value = 10 WHERE id = '${key}'`));
        await runner.commitTransaction();
      });
    expect(await withFallback(stack, sell, obeySignal)).to.deep.equal(REFUSED);
  });

  it('cancels its write that waits for a row on its own runner', async () => {
    const key = await newCounter(stack);
    const blocker = await openSession(stack.options.dialect, stack.options.url!);
    await blocker.run('BEGIN', `SELECT id FROM counter WHERE id = '${key}' FOR UPDATE`);
    let late!: Promise<string>;
    const write = () => onOwnConnection(stack, (own) => own.query(`UPDATE counter SET value = 10 WHERE id = '${key}'`));
    await withLockedTransaction(key, async () => {
      await answerTo(withTransaction({ ...NEW, timeoutMs: 200 }, () => (late = answerTo(write()))));
      await late;
    }).finally(() => blocker.close());
    expect(await late).to.equal('LockLostError');
  });

  it("is refused a write through its caller's manager, and that caller commits", async () => {
    const key = await newCounter(stack);
    const slow = new Barrier();
    const caller = async (manager: EntityManager) => {
      let late!: Promise<string>;
      const write = () => slow.pass().then(() => manager.query(`UPDATE counter SET value = 10 WHERE id = '${key}'`));
      await answerTo(withTransaction({ ...NEW, timeoutMs: 50 }, () => (late = answerTo(write()))));
      slow.open();
      return late.finally(() => increment(stack, key));
    };
    const late = await withLockedTransaction(key, () =>
      withTransaction(NEW, () => dataSourceOf(stack).transaction(caller)),
    );
    expect([late, await stack.rows.read(key)]).to.deep.equal(['LockLostError', 1]);
  });

  it('rolls back a transaction begun by hand that has re-entered the key of a parent that has ended', async () => {
    const key = await newCounter(stack);
    const [ended, slow] = [new Barrier(), new Barrier()];
    let outliving!: Promise<string>;
    const afterParent = async () => {
      let late!: Promise<string>;
      await ended.pass();
      await answerTo(withTransaction({ timeoutMs: 200 }, () => (late = answerTo(sellByHand(key, slow.pass, key)))));
      await increment(stack, key);
      slow.open();
      return late;
    };
    await withLockedTransaction(
      key,
      () => ((outliving = withTransaction({ propagation: 'NOT_SUPPORTED' }, afterParent)), ended.reached),
    );
    ended.open();
    expect([endOf(await outliving), await stack.rows.read(key)]).to.deep.equal(REFUSED);
  });

  it('rolls back such a transaction if it has taken the key itself', async () => {
    const key = await newCounter(stack);
    const slow = new Barrier();
    let late!: Promise<string>;
    await answerTo(withLockedTransaction({ key, timeoutMs: 200 }, () => (late = answerTo(sellByHand(key, slow.pass)))));
    await withLockedTransaction(key, () => increment(stack, key));
    slow.open();
    expect([endOf(await late), await stack.rows.read(key)]).to.deep.equal(REFUSED);
  });
});

for (const orm of ['typeorm', 'pg']) {
  describeRaces(
    'a transaction that outlasts a method which has timed out',
    { dialects: SERVERS, orm, redis: false },
    (stack) => {
      it('cannot commit, although that method has ended', async () => {
        const key = await newCounter(stack);
        const slow = new Barrier();
        let late!: Promise<string>;
        const sell = async (own: Own) => {
          await own.query('BEGIN');
          await slow.pass();
          await own.query(`UPDATE counter SET value = 10 WHERE id = '${key}'`);
          await own.query('COMMIT');
        };
        const method = () => Promise.all([(late = answerTo(onOwnConnection(stack, sell))), obeySignal()]);
        await answerTo(withLock({ key, guard: true, timeoutMs: 200 }, method));
        await withLockedTransaction(key, () => increment(stack, key));
        slow.open();
        expect([await late, await stack.rows.read(key)]).to.deep.equal(['LockLostError', 1]);
      });
    },
  );
}

describeRaces(
  "a child whose connection breaks under its parent's key",
  { dialects: ['postgres'], redis: false },
  (stack) => {
    it('stops its own child', async () => {
      const key = await newCounter(stack);
      const slow = new Barrier();
      let late!: Promise<string>;
      const method = async () => {
        late = answerTo(child('REQUIRES_NEW', () => slow.pass().then(() => stack.rows.update(key, 10))));
        await Promise.all([
          late,
          slow.reached.then(() => stack.query('SELECT pg_terminate_backend(pg_backend_pid())')),
        ]);
      };
      await withLockedTransaction(key, async () => {
        await answerTo(withTransaction(NEW, method));
        await withTransaction(NEW, () => increment(stack, key));
        slow.open();
        await late;
      });
      expect([endOf(await late), await stack.rows.read(key)]).to.deep.equal(REFUSED);
    });
  },
);
