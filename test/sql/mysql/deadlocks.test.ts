import { expect } from 'chai';
import { afterCommit, withLockedTransaction, withTransaction } from 'locked-transactional';
import { startOwnServer, type OwnServer, type ServerKind } from '../../support/servers';
import { describeStack, uniqueKey, useStack, type Stack, type StackOptions } from '../../support/stack';
import { failureOf, mysqlTargets, read, useOutsider, type Outsider } from './support';

/** Writes, swallows a lock wait timeout, and writes again. */
async function swallowTimeout(stack: Stack, outsider: Outsider, key: string) {
  await outsider.value('BEGIN');
  await outsider.value('INSERT INTO counter VALUES (?, 0)', `${key}:taken`);
  const outcome = await withLockedTransaction(key, async () => {
    await stack.query('SET SESSION innodb_lock_wait_timeout = 1');
    await stack.rows.insert(`${key}:before`, 1);
    await failureOf(stack.rows.insert(`${key}:taken`, 1));
    await stack.rows.insert(`${key}:after`, 1).catch(() => {});
    return 'committed';
  }).catch((error) => error.name);
  return [outcome, await stack.rows.read(`${key}:before`), await stack.rows.read(`${key}:after`)];
}

for (const target of mysqlTargets) {
  describe(`deadlocks: ${describeStack(target)}`, () => {
    const stack = useStack(target);
    const outsider = useOutsider(stack);
    let key: string;
    beforeEach(() => (key = uniqueKey()));

    /** Makes the current transaction InnoDB's victim: the outsider has written more. */
    async function loseDeadlock() {
      const [mine, theirs] = [uniqueKey(), uniqueKey()];
      const filler = Array.from({ length: 30 }, () => [uniqueKey(), 0]);
      await stack.rows.insert(mine, 1);
      await outsider.value('BEGIN');
      await outsider.value('INSERT INTO counter VALUES ?', [[theirs, 0], ...filler]);
      const crossed = outsider.value('INSERT INTO counter VALUES (?, 0)', mine);
      await stack.rows.insert(theirs, 1).finally(() => crossed.then(() => outsider.value('ROLLBACK')));
    }

    it('stores nothing after a deadlock has destroyed the savepoint that would contain it', async () => {
      let hookRan = false;
      let late: Error | undefined;
      const error = await failureOf(
        withLockedTransaction(key, async () => {
          await stack.rows.insert(`${key}:before`, 1);
          afterCommit(() => (hookRan = true));
          await failureOf(withTransaction({ propagation: 'NESTED' }, loseDeadlock));
          late = await failureOf(stack.rows.insert(`${key}:after`, 1));
        }),
      );
      expect([error.name, late?.name, hookRan]).to.deep.equal([
        'UnexpectedRollbackError',
        'TransactionEndedError',
        false,
      ]);
      expect([await stack.rows.read(`${key}:before`), await stack.rows.read(`${key}:after`)]).to.deep.equal([
        undefined,
        undefined,
      ]);
      expect(await outsider.holder(key)).to.equal(null);
    });

    it("reruns InnoDB's victim with retry", async () => {
      let attempts = 0;
      await withLockedTransaction({ key, retry: true }, async () => {
        await stack.rows.insert(key, ++attempts);
        if (attempts === 1) await loseDeadlock();
      });
      expect(await stack.rows.read(key)).to.equal(2);
    });

    it('reports a deadlock among guards, and the transaction lives on', async () => {
      const other = `${key}:other`;
      await outsider.take(other);
      const outsiderId = await outsider.value('SELECT CONNECTION_ID()');
      let crossed: Promise<unknown> | undefined;
      await withLockedTransaction({ key, isolation: 'READ COMMITTED' }, async () => {
        await stack.rows.insert(key, 1);
        crossed = outsider.take(key, 30);
        while (
          !(await read(
            stack,
            `(SELECT COUNT(*) FROM information_schema.processlist WHERE id = ${outsiderId} AND state = 'User lock')`,
          ))
        );
        const error = await failureOf(withLockedTransaction(other, async () => {}));
        expect(error).to.include({ name: 'DeadlockError' });
        expect(await stack.rows.read(key)).to.equal(1);
      });
      expect([await crossed, await stack.rows.read(key)]).to.deep.equal([1, 1]);
    });

    it('goes on after a lock wait timeout, which undoes one statement', async () => {
      expect(await swallowTimeout(stack, outsider, key)).to.deep.equal(['committed', 1, 1]);
    });
  });

  describe(`innodb_rollback_on_timeout: ${describeStack(target)}`, () => {
    const options: StackOptions = { ...target };
    let server: OwnServer;
    before(async function () {
      this.timeout(600_000);
      server = await startOwnServer(target.dialect as ServerKind, { args: ['--innodb-rollback-on-timeout'] });
      options.url = server.url;
    });
    const stack = useStack(options);
    const outsider = useOutsider(stack);
    after(() => server?.stop());

    it('stores nothing after a lock wait timeout', async () => {
      const outcome = await swallowTimeout(stack, outsider, uniqueKey());
      expect(outcome).to.deep.equal(['UnexpectedRollbackError', undefined, undefined]);
    });
  });
}
