import { randomUUID } from 'node:crypto';
import { expect } from 'chai';
import { withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import { withRollback } from 'locked-transactional/testing';
import { describeRaces, failureOf, increment, newCounter, queued, refuse, until, type Scope } from '../../support/race';
import type { Stack } from '../../support/stack';

const ROLLS_BACK = "DECLARE EXIT HANDLER FOR SQLEXCEPTION ROLLBACK; SIGNAL SQLSTATE '45000';";
const OWN_TRANSACTION = 'START TRANSACTION; DO 1; COMMIT;';

const told = (call: Promise<unknown>) =>
  call.then(
    () => 'done',
    ({ name }) => name,
  );

async function procedure(stack: Stack, body: string) {
  const name = `p_${randomUUID().slice(0, 8)}`;
  await stack.query(`CREATE PROCEDURE ${name}() BEGIN ${body} END`);
  return () => stack.query(`CALL ${name}()`);
}

describeRaces('a procedure in a transaction', { dialects: ['mariadb', 'mysql'], redis: false }, (stack) => {
  const cases: [string, (key: string) => string, string, number][] = [
    ['does nothing', () => 'DO 1;', 'done', 2],
    ['rolls back with no error', () => ROLLS_BACK, 'UnexpectedRollbackError', 0],
    [
      'rolls back and reports a duplicate',
      (key) => `ROLLBACK; INSERT INTO counter VALUES ('${key}', 0);`,
      'UnexpectedRollbackError',
      0,
    ],
    [
      'handles a duplicate and commits',
      (key) => `DECLARE CONTINUE HANDLER FOR 1062 BEGIN END; INSERT INTO counter VALUES ('${key}', 0); COMMIT;`,
      'done',
      2,
    ],
    [
      'rolls back beside a temporary table',
      () => 'DROP TEMPORARY TABLE IF EXISTS t; ROLLBACK;',
      'UnexpectedRollbackError',
      0,
    ],
    ['commits a transaction of its own', () => OWN_TRANSACTION, 'done', 2],
    ['rolls back a transaction of its own', () => 'START TRANSACTION; DELETE FROM counter; ROLLBACK;', 'done', 2],
  ];
  for (const [does, body, answer, stored] of cases) {
    it(`gives a true answer if it ${does}`, async () => {
      const key = await newCounter(stack);
      const call = await procedure(stack, body(key));
      const outcome = await told(
        withLockedTransaction(key, async () => {
          await increment(stack, key);
          await told(call());
          await told(increment(stack, key));
        }),
      );
      expect([outcome, await stack.rows.read(key)]).to.deep.equal([answer, stored]);
    });
  }

  it('may roll back to a savepoint of its caller', async () => {
    const key = await newCounter(stack);
    const [sets, goesBack] = [() => stack.query('SAVEPOINT step'), await procedure(stack, 'ROLLBACK TO step;')];
    await withLockedTransaction(key, async () => {
      for (const step of [() => increment(stack, key), sets, () => increment(stack, key), goesBack]) await step();
    });
    expect(await stack.rows.read(key)).to.equal(1);
  });

  it('may be followed by more work after DDL', async () => {
    const key = await newCounter(stack);
    const table = `t_${randomUUID().slice(0, 8)}`;
    const ddl = await procedure(stack, `CREATE TABLE ${table} (id int); DROP TABLE ${table};`);
    for (const send of [ddl, () => stack.query(`DROP TABLE IF EXISTS ${table}`)]) {
      await withLockedTransaction(key, () =>
        increment(stack, key)
          .then(send)
          .then(() => increment(stack, key)),
      );
    }
    expect(await stack.rows.read(key)).to.equal(4);
  });

  it('may commit inside a savepoint, whose work is then stored', async () => {
    const key = await newCounter(stack);
    const call = await procedure(stack, OWN_TRANSACTION);
    const nested = () => withTransaction({ propagation: 'NESTED' }, () => increment(stack, key).then(call));
    await withLockedTransaction(key, () => nested().then(nested));
    expect(await stack.rows.read(key)).to.equal(2);
  });

  it('names itself as the reason why a savepoint could not be rolled back', async () => {
    const key = await newCounter(stack);
    const call = await procedure(stack, OWN_TRANSACTION);
    const nested = () => withTransaction({ propagation: 'NESTED' }, () => call().then(refuse));
    const { cause } = await failureOf(withLockedTransaction({ key, batch: false }, () => failureOf(nested())));
    expect(String(cause)).to.match(/PropagationError.*procedure has committed/);
  });

  it('fails a test whose work withRollback can no longer undo', async () => {
    const call = await procedure(stack, OWN_TRANSACTION);
    const error = await failureOf(withRollback(() => newCounter(stack).then(call)));
    expect(String(error)).to.match(/PropagationError: withRollback could not undo/);
  });

  it('leaves FOUND_ROWS() as it was', async () => {
    const key = await newCounter(stack);
    const call = await procedure(stack, 'SELECT SQL_CALC_FOUND_ROWS 1 AS one UNION SELECT 2 UNION SELECT 3 LIMIT 1;');
    const [row] = await withLockedTransaction(key, () => call().then(() => stack.query('SELECT FOUND_ROWS() AS n')));
    expect(Number(row.n)).to.equal(3);
  });

  it('may be followed by a caught error after it has committed', async () => {
    const key = await newCounter(stack);
    const call = await procedure(stack, OWN_TRANSACTION);
    await withLockedTransaction(key, async () => {
      await increment(stack, key).then(call);
      await failureOf(stack.query('UPDATE counter SET nothing = 1'));
      await increment(stack, key);
    });
    expect(await stack.rows.read(key)).to.equal(2);
  });

  it('says that the outcome is unknown if one procedure commits and another rolls back', async () => {
    const key = await newCounter(stack);
    const [commits, rollsBack] = [
      await procedure(stack, 'COMMIT; START TRANSACTION;'),
      await procedure(stack, ROLLS_BACK),
    ];
    const method = async () => (await commits(), await increment(stack, key), rollsBack());
    expect(await told(withLockedTransaction(key, method))).to.equal('CommitUnknownError');
  });

  it('does not say that stored work has failed, in a batch that is evicted during the procedure', async () => {
    const key = await newCounter(stack);
    const call = await procedure(stack, `${OWN_TRANSACTION} DO SLEEP(20);`);
    const [first] = await queued<unknown>(key, [() => increment(stack, key), call]);
    await until('it has committed', () => stack.rows.read(key));
    await stack.handle.evict(key);
    expect(await told(first)).to.equal('CommitUnknownError');
  });

  it('fails the earlier calls of a batch that it rolls back', async () => {
    const key = await newCounter(stack);
    const add = () => increment(stack, key);
    const calls = await queued<unknown>(key, [add, await procedure(stack, ROLLS_BACK), add]);
    const answers = await Promise.all(calls.map(told));
    expect(answers).to.deep.equal(['UnexpectedRollbackError', 'UnexpectedRollbackError', 'done']);
    expect(await stack.rows.read(key)).to.equal(1);
  });

  it('ends a batch that it commits', async () => {
    const key = await newCounter(stack);
    const add = () => increment(stack, key);
    const calls = await queued<unknown>(key, [add, await procedure(stack, OWN_TRANSACTION), () => add().then(refuse)]);
    expect((await Promise.all(calls.map(told))).slice(0, 2)).to.deep.equal(['done', 'done']);
    expect(await stack.rows.read(key)).to.equal(1);
  });

  it('does not say that stored work has failed, in a batch that fails after its commit', async () => {
    const key = await newCounter(stack);
    const call = await procedure(stack, OWN_TRANSACTION);
    const [first] = await queued<unknown>(key, [() => increment(stack, key), () => call().then(refuse)]);
    expect([await told(first), await stack.rows.read(key)]).to.deep.equal(['CommitUnknownError', 1]);
  });

  it('is not retried after it has committed', async () => {
    const key = await newCounter(stack);
    const call = await procedure(stack, `${OWN_TRANSACTION} SIGNAL SQLSTATE '40001' SET MYSQL_ERRNO = 1213;`);
    await failureOf(withLockedTransaction({ key, retry: 3, batch: false }, () => increment(stack, key).then(call)));
    expect(await stack.rows.read(key)).to.equal(1);
  });
});

describeRaces('a procedure beside an Aria table', { dialects: ['mariadb'], redis: false }, (stack) => {
  it('notices a rollback where an Aria table forbids savepoints', async () => {
    const key = await newCounter(stack);
    await stack.query('CREATE TABLE IF NOT EXISTS in_aria (id int) ENGINE = Aria');
    const after = (call: () => Promise<unknown>) =>
      told(
        withLockedTransaction(key, () =>
          increment(stack, key)
            .then(() => stack.query('SELECT id FROM in_aria'))
            .then(call),
        ),
      );
    const answers = [await after(await procedure(stack, 'DO 1;')), await after(await procedure(stack, ROLLS_BACK))];
    expect([...answers, await stack.rows.read(key)]).to.deep.equal(['done', 'UnexpectedRollbackError', 1]);
  });
});

describeRaces('a procedure', { dialects: ['mariadb', 'mysql'], redis: false }, (stack) => {
  it('leaves no transaction in the pool when it fails outside one', async () => {
    const key = await newCounter(stack);
    const call = await procedure(
      stack,
      `START TRANSACTION; UPDATE counter SET value = 9 WHERE id = '${key}'; SIGNAL SQLSTATE '45000';`,
    );
    await failureOf(withLock({ key, guard: true }, call));
    expect(await withLockedTransaction(key, () => increment(stack, key))).to.equal(0);
  });
});

const ONE_CONNECTION = {
  dialects: ['mariadb', 'mysql'],
  redis: false,
  options: () => ({ poolSize: 1 }),
} satisfies Scope;

describeRaces('a procedure with autocommit off', ONE_CONNECTION, (stack) => {
  it('is found to have rolled back', async () => {
    const key = await newCounter(stack);
    const call = await procedure(stack, ROLLS_BACK);
    const method = async () => {
      await stack.query('SET autocommit = 0');
      await increment(stack, key);
      await call().finally(() => told(increment(stack, key)));
    };
    const answer = await told(withLockedTransaction(key, method));
    await stack.query('SET autocommit = 1');
    expect([answer, await stack.rows.read(key)]).to.deep.equal(['UnexpectedRollbackError', 0]);
  });
});
