import { once } from 'node:events';
import { expect } from 'chai';
import { detach, withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import type { QueryRunner } from 'typeorm';
import { openSession } from '../../sql/raw-session';
import { answerTo } from '../../support/faults/scene';
import { Barrier, describeRaces, increment, incrementIn, newCounter, throughProxy, until } from '../../support/race';
import type { Stack } from '../../support/stack';
import { asVictim, LOCK_ALL } from './support/deadlock';
import { dataSourceOf, onOwnConnection } from './support/own-connection';
import { NEW, prepareSale } from './support/scene';

describeRaces(
  'a deadlock whose error nobody hears',
  { dialects: ['mariadb', 'mysql'], orm: 'typeorm', redis: false },
  (stack) => {
    const runner = () => dataSourceOf(stack).manager.queryRunner!;

    const WAYS: Record<string, () => Promise<unknown>> = {
      'a stream that is destroyed': async () => {
        const rows = await runner().stream(LOCK_ALL, [], undefined, () => {});
        await new Promise((resolve) => rows.on('error', () => {}).once('data', () => resolve(rows.destroy())));
      },
      "a stream on the driver's connection": async () =>
        void (await runner().connect()).query(LOCK_ALL).on('error', () => {}),
      'a prepared statement': async () =>
        answerTo((await (await runner().connect()).promise().prepare(LOCK_ALL)).execute([])),
    };
    for (const [way, lockAll] of Object.entries(WAYS)) {
      for (const goesOn of [false, true]) {
        it(`fails the call, in ${way}${goesOn ? ', and stores no later write' : ''}`, async () => {
          const method = async (key: string) => {
            await increment(stack, key).then(lockAll);
            if (goesOn) await stack.rows.update(key, 9);
          };
          const [answer, stored] = await asVictim(stack, (key) => withLockedTransaction(key, () => method(key)));
          expect([answer === 'done', stored]).to.deep.equal([false, 0]);
        });
      }
    }

    it("fails the user's own COMMIT after the driver has given up on the victim", async () => {
      const [key, ...rows] = await Promise.all(Array.from({ length: 6 }, () => newCounter(stack)));
      const set = (id: string) => `UPDATE counter SET value = 1 WHERE id = '${id}'`;
      // InnoDB rolls back the transaction that has written less.
      const heavier = await openSession(stack.options.dialect, stack.options.url!);
      await heavier.run('BEGIN', ...rows.map(set));
      const limit = (ms: number) =>
        Object.assign(dataSourceOf(stack).driver.options, { enableQueryTimeout: ms > 0, maxQueryExecutionTime: ms });
      const write = async (own: QueryRunner) => {
        await own.startTransaction();
        await own.query(set(key));
        limit(200);
        await answerTo(own.query(set(rows[0]))).finally(() => limit(0));
        await heavier.run(set(key), 'ROLLBACK');
        await own.commitTransaction();
      };
      const answer = await answerTo(withLock(key, () => onOwnConnection(stack, write))).finally(() => heavier.close());
      expect([answer, await stack.rows.read(key)]).to.deep.equal(['UnexpectedRollbackError', 0]);
    });

    it("fails the COMMIT of the user's own transaction", async () => {
      const swallow = (key: string) =>
        onOwnConnection(stack, async (own) => {
          await own.startTransaction();
          await own.query(`UPDATE counter SET value = 9 WHERE id = '${key}'`);
          await answerTo(own.query(LOCK_ALL)).then(() => own.commitTransaction());
        });
      const call = (key: string) => withLock({ key, guard: true }, () => swallow(key));
      expect(await asVictim(stack, call)).to.deep.equal(['UnexpectedRollbackError', 0]);
    });
  },
);

describeRaces('the end of a session', { dialects: ['postgres'], orm: 'typeorm', redis: false }, (direct, peer) => {
  const HIDERS: Record<string, (stack: Stack, ended: Barrier) => Promise<unknown>> = {
    'a stream that is not asking for rows': async (stack) => {
      const rows = await dataSourceOf(stack).manager.queryRunner!.stream('SELECT generate_series(1, 1000)');
      await once(
        rows.on('error', () => {}),
        'readable',
      );
    },
    'an afterQuery subscriber': (stack, ended) => {
      dataSourceOf(stack).subscribers.push({ afterQuery: ({ success }) => (success ? undefined : ended.pass()) });
      void answerTo(stack.query('SELECT pg_sleep(20)'));
      const sleepers = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
      return until('it sleeps', async () => (await detach(() => direct.query(sleepers))).length);
    },
  };
  // The server frees the guards after its last message, and closes the socket only later.
  for (const [hider, hide] of Object.entries(HIDERS)) {
    it(`is heard behind ${hider}`, () =>
      throughProxy(direct, async (stack, proxy) => {
        const key = await newCounter(stack);
        const ended = new Barrier();
        let child: string | undefined;
        const parent = async () => {
          const sell = await prepareSale(stack, key);
          const [{ id }] = await stack.query('SELECT pg_backend_pid() AS id');
          await hide(stack, ended);
          const lastMessage = proxy.once('down', /57P01/, 'hold-after');
          await Promise.all([detach(() => direct.query(`SELECT pg_terminate_backend(${id})`)), lastMessage]);
          await incrementIn(peer, key);
          child = await answerTo(withTransaction(NEW, sell));
          ended.open();
          proxy.restore();
        };
        let method!: Promise<void>;
        const answer = await answerTo(withLockedTransaction({ key, leaseMs: 1500 }, () => (method = parent())));
        await method;
        expect([answer, child, await stack.rows.read(key)]).to.deep.equal(['LockLostError', 'LockLostError', 1]);
      }));
  }
});

describeRaces(
  'the end of a session',
  { dialects: ['mariadb', 'mysql'], orm: 'typeorm', redis: false },
  (stack, peer) => {
    it('is heard behind an afterQuery subscriber', async () => {
      const key = await newCounter(stack);
      const failed = new Barrier();
      dataSourceOf(stack).subscribers.push({ afterQuery: ({ success }) => (success ? undefined : failed.pass()) });
      const parent = async () => {
        const sell = await prepareSale(stack, key);
        const [{ id }] = await stack.query('SELECT CONNECTION_ID() AS id');
        void answerTo(stack.query('SELECT SLEEP(20)'));
        const asleep = `SELECT 1 FROM information_schema.processlist WHERE id = ${id} AND info LIKE 'SELECT SLEEP%'`;
        await detach(() => until('it sleeps', async () => (await stack.query(asleep)).length));
        await Promise.all([detach(() => stack.query(`KILL ${id}`)), failed.reached]);
        await incrementIn(peer, key);
        return answerTo(withTransaction(NEW, sell)).finally(() => failed.open());
      };
      let child!: Promise<string>;
      await answerTo(withLockedTransaction(key, () => (child = parent())));
      expect([await child, await stack.rows.read(key)]).to.deep.equal(['LockLostError', 1]);
    });
  },
);
