import { randomUUID } from 'node:crypto';
import { expect } from 'chai';
import { withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import type { Pool } from 'pg';
import type { DataSource } from 'typeorm';
import { Barrier, describeRaces, failureOf, increment, newCounter, SERVERS } from '../../support/race';
import type { Stack } from '../../support/stack';

type Send = (sql: string) => Promise<unknown>;

async function onOwnConnection(stack: Stack, sql: string): Promise<unknown> {
  const { dataSource, pool } = stack as Stack & { dataSource?: DataSource; pool: Pool };
  const own = dataSource ? dataSource.createQueryRunner() : await pool.connect();
  return (own.query as Send)(sql).finally(() => own.release());
}

for (const orm of ['typeorm', 'pg', 'drizzle', 'kysely']) {
  describeRaces('a procedure whose lock is lost', { dialects: SERVERS, orm, redis: false }, (stack) => {
    const ways: Record<string, Send> = {
      'through the pool': (sql) => stack.query(sql),
      "on the user's own connection": (sql) => onOwnConnection(stack, sql),
    };
    for (const [way, send] of Object.entries(ways)) {
      it(`is cancelled, and leaves no transaction open, ${way}`, async () => {
        const [first, blocked] = [await newCounter(stack), await newCounter(stack)];
        const name = `add_${randomUUID().slice(0, 8)}`;
        const adds = [first, blocked].map((id) => `UPDATE counter SET value = value + 1 WHERE id = '${id}';`).join(' ');
        await stack.query(
          stack.options.dialect === 'postgres'
            ? `CREATE PROCEDURE ${name}() AS $$ BEGIN ${adds} COMMIT; END $$ LANGUAGE plpgsql`
            : `CREATE PROCEDURE ${name}() BEGIN START TRANSACTION; ${adds} COMMIT; END`,
        );
        const barrier = new Barrier();
        const blocker = withTransaction(() => stack.rows.update(blocked, 0).then(barrier.pass));
        await barrier.reached;
        let write!: Promise<unknown>;
        try {
          const call = withLock({ key: first, guard: true, timeoutMs: 300 }, () => (write = send(`CALL ${name}()`)));
          expect((await failureOf(call)).name).to.equal('TransactionTimeoutError');
          const error = await failureOf(write);
          expect([error.name, (error.cause as Error | undefined)?.name]).to.include('LockLostError');
        } finally {
          barrier.open();
          await blocker;
        }
        expect(await withLockedTransaction(first, () => increment(stack, first))).to.equal(0);
        expect([await stack.rows.read(first), await stack.rows.read(blocked)]).to.deep.equal([1, 0]);
      });
    }
  });
}
