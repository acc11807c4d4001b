// During a stream, only another connection can show that the session still has its guard.
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'chai';
import { withLockedTransaction, withTransaction } from 'locked-transactional';
import { startPgBouncer } from '../../support/faults/pgbouncer';
import { answerTo } from '../../support/faults/scene';
import { sessionSql } from '../../support/faults/sessions';
import { describeRaces, newCounter, SERVERS, throughProxy } from '../../support/race';
import type { Stack } from '../../support/stack';
import { dataSourceOf } from '../invariant/support/own-connection';
import { AMOUNT, NEW, prepareSale, Scene } from '../invariant/support/scene';

const TITLE = 'a child beside a stream that is longer than a lease';
const leaseMs = 1000;

const streamIn = (stack: Stack, sql: string) => dataSourceOf(stack).manager.queryRunner!.stream(sql);

async function expectSaleBesideStream(stack: Stack, setting?: string) {
  const key = await newCounter(stack);
  const answer = await withLockedTransaction({ key, leaseMs }, async () => {
    const sell = await prepareSale(stack, key);
    if (setting) await stack.query(setting);
    const rows = (await streamIn(stack, sessionSql(stack.options.dialect).sleep(2.5))).toArray();
    await sleep(leaseMs);
    return answerTo(withTransaction(NEW, sell)).finally(() => rows);
  });
  expect([answer, await stack.rows.read(key)]).to.deep.equal(['done', AMOUNT]);
}

describeRaces(TITLE, { dialects: SERVERS, orm: 'typeorm', redis: false }, (stack) => {
  it('commits', () => expectSaleBesideStream(stack));
});

describeRaces(TITLE, { dialects: ['mariadb', 'mysql'], orm: 'typeorm', redis: false }, (direct) => {
  it('commits after the connection that checks the guard has been closed', () =>
    throughProxy(direct, async (stack, proxy) => {
      const key = await newCounter(stack);
      const answers = await withLockedTransaction(key, async () => {
        const rows = (await streamIn(stack, sessionSql('mariadb').sleep(1))).toArray();
        const audit = () => answerTo(withTransaction(NEW, () => newCounter(stack)));
        void proxy.once('up', /IS_USED_LOCK/, 'cut-before');
        return Promise.all([audit(), rows]);
      });
      expect(answers[0]).to.equal('done');
    }));
});

describeRaces(TITLE, { dialects: ['postgres'], orm: 'typeorm', redis: false }, (direct, peer) => {
  const scene = new Scene(direct, peer);

  async function behindPooler(): Promise<Stack> {
    const bouncer = await startPgBouncer(direct.options.url!, 5);
    scene.afterTest(bouncer.stop);
    return { ...direct, options: { ...direct.options, url: bouncer.url } };
  }

  /** The session ends unheard, and a rival holds the key when the child starts. */
  function expectRefusal(through: Stack, prepare?: (stack: Stack) => Promise<unknown>) {
    return throughProxy(through, async (stack, proxy) => {
      const key = await newCounter(stack);
      const sql = sessionSql('postgres');
      await prepare?.(stack);
      let sale!: Promise<string>;
      const method = async () => {
        const [{ id }] = await stack.query(sql.own);
        const sell = await prepareSale(stack, key);
        const rows = await streamIn(stack, 'SELECT generate_series(1, 1000)');
        await once(
          rows.on('error', () => {}),
          'readable',
        );
        void proxy.once('down', /terminating connection/, 'hold');
        await scene.outsider.run(sql.kill(id));
        await scene.holdInPeer(key);
        await sleep(leaseMs);
        await withTransaction(NEW, sell);
      };
      await answerTo(
        withLockedTransaction({ key, leaseMs }, () => (sale = answerTo(method().finally(() => proxy.restore())))),
      );
      expect([await sale, await scene.outsider.value(`SELECT value FROM counter WHERE id = '${key}'`)]).to.deep.equal([
        'LockLostError',
        0,
      ]);
    });
  }

  it("commits if the server hides the session's state", () =>
    expectSaleBesideStream(direct, 'SET LOCAL track_activities = off'));

  it('is refused after a freeze, although the stream has opened', () =>
    throughProxy(direct, async (stack, proxy) => {
      const key = await newCounter(stack);
      let sale!: Promise<string>;
      const method = async () => {
        const sell = await prepareSale(stack, key);
        await (await streamIn(stack, 'SELECT 1')).toArray();
        void proxy.once('down', /terminating connection/, 'hold');
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1.5 * leaseMs);
        (await streamIn(stack, 'SELECT 1')).on('error', () => {});
        await withTransaction(NEW, sell);
      };
      await answerTo(withLockedTransaction({ key, leaseMs }, () => (sale = answerTo(method()))));
      expect([await sale, await stack.rows.read(key)]).to.deep.equal(['LockLostError', 0]);
    }));

  it('commits behind a pooler', async () =>
    throughProxy(await behindPooler(), (stack) => expectSaleBesideStream(stack)));

  it('is refused behind a pooler, which shows a holder but not which', async () => expectRefusal(await behindPooler()));

  it('is refused if no new connection can be opened', () =>
    expectRefusal(direct, async (stack) => {
      await Promise.all([1, 2].map(() => stack.query('SELECT pg_sleep(0.05)')));
      const { master } = dataSourceOf(stack).driver as unknown as { master: { options: object } };
      Object.assign(master.options, { connectionString: undefined, database: 'missing' });
    }));
});
