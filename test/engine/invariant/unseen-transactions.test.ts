import { expect } from 'chai';
import { withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import type { QueryRunner } from 'typeorm';
import type { Dialect } from '../../support/backends/backend';
import { Counter } from '../../support/backends/typeorm';
import { answerTo } from '../../support/faults/scene';
import { describeRaces, increment, isBusyFor, newCounter, refuse, SERVERS } from '../../support/race';
import { openStack } from '../../support/stack';
import { dataSourceOf, onOwnConnection } from './support/own-connection';

async function sendPast(runner: QueryRunner, ...statements: string[]): Promise<void> {
  const client = await runner.connect();
  for (const sql of statements) {
    await new Promise((resolve, reject) => client.query(sql, (error: unknown) => (error ? reject(error) : resolve(0))));
  }
}

const TYPEORM = { dialects: SERVERS, orm: 'typeorm', redis: false };
const READ = 'SELECT count(*) FROM counter';

describeRaces("a transaction on the driver's own connection", TYPEORM, (stack) => {
  const underLock = (key: string, method: () => Promise<unknown>) => answerTo(withLock({ key, guard: true }, method));
  const write = (runner: QueryRunner, key: string) => runner.manager.update(Counter, { id: key }, { value: 1 });
  const begin = () =>
    stack.options.dialect === 'postgres' ? 'BEGIN ISOLATION LEVEL REPEATABLE READ' : 'START TRANSACTION';

  for (const commits of [false, true]) {
    for (const releases of [false, true]) {
      const title = commits
        ? 'may end inside the locked call that writes in it'
        : 'fails a locked call that wrote in it';
      it(`${title}${releases ? ', and releases its runner' : ''}`, async () => {
        const key = await newCounter(stack);
        const runner = dataSourceOf(stack).createQueryRunner();
        const answer = await underLock(key, async () => {
          await sendPast(runner, begin());
          await write(runner, key);
          if (commits) await sendPast(runner, 'COMMIT');
          if (releases) await runner.release();
        });
        await runner.release();
        expect([answer, await stack.rows.read(key)]).to.deep.equal(commits ? ['done', 1] : ['PropagationError', 0]);
      });
    }
  }

  const OLDER: Record<string, (runner: QueryRunner) => Promise<unknown>> = {
    'began and read there': (runner) => sendPast(runner, begin(), READ),
    'began with SQL and read there': (runner) => runner.query(begin()).then(() => sendPast(runner, READ)),
  };
  for (const [name, takeSnapshot] of Object.entries(OLDER)) {
    it(`refuses a locked read, if it ${name} before the lock`, async () => {
      const key = await newCounter(stack);
      const answer = await onOwnConnection(stack, async (runner) => {
        await takeSnapshot(runner);
        return underLock(key, () => runner.query(READ)).finally(() => runner.query('ROLLBACK'));
      });
      expect(answer).to.equal('StaleSnapshotError');
    });
  }

  it('allows a locked read, if it began under the lock', async () => {
    const read = (runner: QueryRunner) => sendPast(runner, begin(), READ).then(() => runner.query(READ));
    const method = () => onOwnConnection(stack, (runner) => read(runner).then(() => sendPast(runner, 'COMMIT')));
    expect(await underLock(await newCounter(stack), method)).to.equal('done');
  });
});

describeRaces('an XA transaction', { ...TYPEORM, dialects: ['mariadb', 'mysql'] }, (stack) => {
  it('may be read in under a lock only if it is younger', async () => {
    const key = await newCounter(stack);
    const lock = (method: () => Promise<unknown>) => withLock({ key, guard: true }, method);
    const answers = await onOwnConnection(stack, async (runner) => {
      const send = async (...statements: string[]) => {
        for (const sql of statements) await runner.query(sql);
      };
      const end = ["XA END 'x'", "XA COMMIT 'x' ONE PHASE"];
      const younger = await answerTo(lock(() => send("XA START 'x'", READ, ...end)));
      await send("XA START 'x'", READ);
      return [younger, await answerTo(lock(() => send(READ))).finally(() => send(...end))];
    });
    expect(answers).to.deep.equal(['done', 'StaleSnapshotError']);
  });
});

const SPOILED: [orm: string, dialects: Dialect[], spoil: string, mend: string][] = [
  ['typeorm', SERVERS, 'BEGIN', 'ROLLBACK'],
  ['pg', SERVERS, 'BEGIN', 'ROLLBACK'],
  ['typeorm', ['mariadb', 'mysql'], 'SET autocommit = 0', 'SET autocommit = 1'],
];
for (const [orm, dialects, spoil, mend] of SPOILED) {
  const scope = { dialects, orm, redis: false, options: () => ({ poolSize: 1 }) };
  describeRaces(`a pooled connection after ${spoil}`, scope, (stack) => {
    it('refuses a locked write that nobody would commit', async () => {
      const key = await newCounter(stack);
      const write = () => answerTo(withLock({ key, guard: false }, () => stack.rows.update(key, 1)));
      const answers = [await write()];
      await stack.query(spoil);
      answers.push(await write());
      await stack.query(mend);
      expect([...answers, await write()]).to.deep.equal(['done', 'PropagationError', 'done']);
    });
  });
}

describeRaces("the driver's connection of a transaction", TYPEORM, (stack) => {
  const take = () => dataSourceOf(stack).manager.queryRunner!;
  const writeOn = (client: unknown, key: string) =>
    answerTo(
      sendPast({ connect: async () => client } as QueryRunner, `UPDATE counter SET value = 9 WHERE id = '${key}'`),
    );

  it('takes statements only until the transaction ends', async () => {
    const [stored, undone, late] = await Promise.all([0, 0, 0].map(() => newCounter(stack)));
    let client: unknown;
    await withLockedTransaction(stored, async () => writeOn((client = await take().connect()), stored));
    const answers = [await writeOn(client, late)];
    await answerTo(withLockedTransaction(undone, async () => ((client = await take().connect()), refuse())));
    answers.push(await writeOn(client, undone));
    expect(answers).to.deep.equal(['PropagationError', 'TransactionEndedError']);
    expect(await Promise.all([stored, undone, late].map(stack.rows.read))).to.deep.equal([9, 0, 0]);
  });
});

describeRaces(
  'save() with no transaction',
  { dialects: SERVERS, orm: 'typeorm', redis: false, options: () => ({ poolSize: 1 }) },
  (stack) => {
    it("runs like any other statement, on its guard's connection", async () => {
      const key = await newCounter(stack);
      const save = () => dataSourceOf(stack).getRepository(Counter).save({ id: key, value: 1 }, { transaction: false });
      await withLock({ key, guard: true, waitMs: 500 }, save);
      expect(await stack.rows.read(key)).to.equal(1);
    });
  },
);

describeRaces('a locked call', { dialects: ['mariadb', 'mysql'], redis: false }, (stack, peer) => {
  for (const ending of ['COMMIT', 'ROLLBACK']) {
    it(`is refused after a raw ${ending}, until the next BEGIN`, async () => {
      const key = await newCounter(stack);
      const after = (...sql: string[]) =>
        withTransaction(async () => {
          for (const each of sql) await stack.query(each);
          await withLockedTransaction({ key, allowStaleSnapshot: true }, () => increment(stack, key));
        });
      const answers = [await answerTo(after(ending)), await answerTo(after(ending, 'START TRANSACTION'))];
      expect([...answers, await stack.rows.read(key)]).to.deep.equal(['PropagationError', 'done', 1]);
    });
  }

  it("keeps its pool's database in the guard after a USE that precedes the first transaction", async () => {
    const key = await newCounter(stack);
    const moved = await openStack({ ...stack.options, poolSize: 1 });
    await moved.query('USE mysql');
    expect(await withLockedTransaction(key, () => isBusyFor(peer, key)).finally(moved.close)).to.equal(true);
  });
});
