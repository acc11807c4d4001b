import { randomUUID } from 'node:crypto';
import { expect } from 'chai';
import { withLockedTransaction } from 'locked-transactional';
import { describeRaces, failureOf, increment, newCounter, queued, refuse } from '../../support/race';

const ROLLS_BACK = "DECLARE EXIT HANDLER FOR SQLEXCEPTION ROLLBACK; SIGNAL SQLSTATE '45000';";
const OWN_TRANSACTION = 'START TRANSACTION; DO 1; COMMIT;';

describeRaces('a procedure in a transaction', { dialects: ['mariadb', 'mysql'], redis: false }, (stack) => {
  const told = (call: Promise<unknown>) =>
    call.then(
      () => 'done',
      ({ name }) => name,
    );

  async function procedure(body: string) {
    const name = `p_${randomUUID().slice(0, 8)}`;
    await stack.query(`CREATE PROCEDURE ${name}() BEGIN ${body} END`);
    return () => stack.query(`CALL ${name}()`);
  }

  const cases: [string, (key: string) => string, string, number][] = [
    ['does nothing', () => 'DO 1;', 'done', 2],
    ['rolls back with no error', () => ROLLS_BACK, 'UnexpectedRollbackError', 0],
    [
      'rolls back and reports a duplicate',
      (key) => `ROLLBACK; INSERT INTO counter VALUES ('${key}', 0);`,
      'UnexpectedRollbackError',
      0,
    ],
    ['commits a transaction of its own', () => OWN_TRANSACTION, 'done', 2],
    ['rolls back a transaction of its own', () => 'START TRANSACTION; DELETE FROM counter; ROLLBACK;', 'done', 2],
  ];
  for (const [does, body, answer, stored] of cases) {
    it(`gives a true answer if it ${does}`, async () => {
      const key = await newCounter(stack);
      const call = await procedure(body(key));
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

  it('fails the earlier calls of a batch that it rolls back', async () => {
    const key = await newCounter(stack);
    const add = () => increment(stack, key);
    const calls = await queued<unknown>(key, [add, await procedure(ROLLS_BACK), add]);
    const answers = await Promise.all(calls.map(told));
    expect(answers).to.deep.equal(['UnexpectedRollbackError', 'UnexpectedRollbackError', 'done']);
    expect(await stack.rows.read(key)).to.equal(1);
  });

  it('ends a batch that it commits', async () => {
    const key = await newCounter(stack);
    const add = () => increment(stack, key);
    const calls = await queued<unknown>(key, [add, await procedure(OWN_TRANSACTION), () => add().then(refuse)]);
    expect((await Promise.all(calls.map(told))).slice(0, 2)).to.deep.equal(['done', 'done']);
    expect(await stack.rows.read(key)).to.equal(1);
  });

  it('does not say that stored work has failed, in a batch that fails after its commit', async () => {
    const key = await newCounter(stack);
    const call = await procedure(OWN_TRANSACTION);
    const [first] = await queued<unknown>(key, [() => increment(stack, key), () => call().then(refuse)]);
    expect([await told(first), await stack.rows.read(key)]).to.deep.equal(['CommitUnknownError', 1]);
  });

  it('is not retried after it has committed', async () => {
    const key = await newCounter(stack);
    const call = await procedure(`${OWN_TRANSACTION} SIGNAL SQLSTATE '40001' SET MYSQL_ERRNO = 1213;`);
    await failureOf(withLockedTransaction({ key, retry: 3, batch: false }, () => increment(stack, key).then(call)));
    expect(await stack.rows.read(key)).to.equal(1);
  });
});
