import { setImmediate } from 'node:timers/promises';
import { expect } from 'chai';
import { detach, withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import { answerTo } from '../../support/faults/scene';
import { describeRaces, newCounter, SERVERS } from '../../support/race';
import { dataSourceOf, onOwnConnection, type Own } from './support/own-connection';

const READ = 'SELECT count(*) FROM counter';
const ONE_CONNECTION = { redis: false, options: () => ({ poolSize: 1 }) };

const write = (key: string) => `UPDATE counter SET value = 9 WHERE id = '${key}'`;

async function send(own: Own, ...statements: string[]): Promise<void> {
  for (const sql of statements) await own.query(sql);
}

for (const orm of ['typeorm', 'pg']) {
  describeRaces("the user's own transaction", { ...ONE_CONNECTION, dialects: ['postgres'], orm }, (stack) => {
    const begin = (own: Own) => own.startTransaction?.() ?? own.query('BEGIN');
    const underLock = (key: string, use: (own: Own) => Promise<unknown>) =>
      answerTo(withLock({ key, guard: false }, () => onOwnConnection(stack, use)));

    it("does not pass for fresh inside one that the connection's last user left", async () => {
      const key = await newCounter(stack);
      await stack.query(`BEGIN ISOLATION LEVEL REPEATABLE READ; ${READ}`);
      const read = (own: Own) => begin(own).then(() => send(own, READ).finally(() => own.query('ROLLBACK')));
      expect(await underLock(key, read)).to.equal('StaleSnapshotError');
    });

    it('is an error if the server answers its COMMIT with ROLLBACK', async () => {
      const key = await newCounter(stack);
      const swallow = (own: Own) =>
        answerTo(send(own, 'BEGIN', write(key), 'SELECT 1 / 0')).then(() => own.query('END; RESET ALL'));
      expect([await underLock(key, swallow), await stack.rows.read(key)]).to.deep.equal(['UnexpectedRollbackError', 0]);
    });

    for (const [by, start] of Object.entries({ 'the method': (work: () => unknown) => work(), 'other code': detach })) {
      it(`keeps its key until a COMMIT is answered, which ${by} has sent and not awaited`, async () => {
        const key = await newCounter(stack);
        let committed: Promise<unknown> | undefined;
        let isAnswered = false;
        const answeredInTime = await onOwnConnection(stack, async (own) => {
          await withLock({ key, guard: false }, async () => {
            await send(own, 'BEGIN', write(key));
            start(() => (committed = own.query('SELECT pg_sleep(0.05); COMMIT').then(() => (isAnswered = true))));
          });
          // The caller's own continuation may be a few promises behind.
          const inTime = await setImmediate().then(() => isAnswered);
          return committed?.then(() => inTime);
        });
        expect([answeredInTime, await stack.rows.read(key)]).to.deep.equal([true, 9]);
      });
    }

    it("is not taken for an older one, if the last user's COMMIT has just failed", async () => {
      const key = await newCounter(stack);
      await stack.query('CREATE TABLE IF NOT EXISTS deferred (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)');
      const fail = () => answerTo(withTransaction(() => stack.query('INSERT INTO deferred VALUES (1), (1)')));
      const read = (own: Own) => send(own, 'BEGIN ISOLATION LEVEL REPEATABLE READ', READ, write(key), 'COMMIT');
      // The status follows the error in a packet of its own, which may or may not have been read.
      for (let round = 0; round < 30; round += 1) {
        expect((await Promise.all([fail(), underLock(key, read)]))[1]).to.equal('done');
      }
    });

    it('has ended in time with COMMIT AND CHAIN', async () => {
      const key = await newCounter(stack);
      const answer = await underLock(key, (own) => begin(own).then(() => send(own, write(key), 'COMMIT AND CHAIN')));
      expect([answer, await stack.rows.read(key)]).to.deep.equal(['done', 9]);
    });
  });
}

describeRaces("the user's own runner", { dialects: SERVERS, orm: 'typeorm', redis: false }, (stack) => {
  it('fails the locked call whose write only seems to be committed', async () => {
    const key = await newCounter(stack);
    const answer = await onOwnConnection(stack, (runner) => {
      const seemToEnd = () =>
        stack.options.dialect === 'postgres' ? runner.startTransaction() : runner.query('SET autocommit = 1');
      const method = () => send(runner, 'BEGIN', write(key)).then(seemToEnd);
      return answerTo(withLockedTransaction(key, method));
    });
    expect([answer, await stack.rows.read(key)]).to.deep.equal(['PropagationError', 0]);
  });

  it("has a snapshot once a subscriber has read on the driver's connection", async () => {
    const key = await newCounter(stack);
    const { subscribers } = dataSourceOf(stack);
    const answer = await onOwnConnection(stack, async (runner) => {
      const client = await runner.connect();
      subscribers.push({ afterTransactionStart: () => (client.promise?.() ?? client).query(READ) });
      await runner.startTransaction('REPEATABLE READ').finally(() => subscribers.pop());
      return answerTo(withLock({ key, transaction: runner }, () => {}));
    });
    expect(answer).to.equal('StaleSnapshotError');
  });
});

describeRaces(
  'a transaction with a level',
  { ...ONE_CONNECTION, dialects: ['mariadb', 'mysql'], orm: 'typeorm' },
  (stack) => {
    it('begins on a connection that its last user left in another', async () => {
      await stack.query('BEGIN');
      expect(await answerTo(withTransaction(() => stack.query(READ)))).to.equal('done');
    });
  },
);
