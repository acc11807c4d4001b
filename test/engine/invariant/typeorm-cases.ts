import { AsyncLocalStorage } from 'node:async_hooks';
import { randomBytes } from 'node:crypto';
import { expect } from 'chai';
import { withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import type { DataSource, EntityManager, TransactionStartEvent } from 'typeorm';
import { Counter } from '../../support/backends/typeorm';
import { answerTo } from '../../support/faults/scene';
import { increment, newCounter, queued, refuse } from '../../support/race';
import { uniqueKey, type Target } from '../../support/stack';
import { NEW, prepareSale, TIMEOUT_MS, type Scene } from './support/scene';

const TENANTS = ['ann', 'bob', 'cyd', 'dan'];

/** A table with a row for each tenant, of which `read` gives only the current tenant's. */
function tenancySql(dialect: Target['dialect'], name: string) {
  const table = [
    `CREATE TABLE ${name} (tenant varchar(10))`,
    `INSERT INTO ${name} VALUES ${TENANTS.map((tenant) => `('${tenant}')`)}`,
  ];
  if (dialect !== 'postgres') {
    return {
      create: table,
      enter: (tenant?: string) => `SET @tenant = '${tenant}'`,
      read: `SELECT tenant FROM ${name} WHERE BINARY tenant = @tenant`,
      drop: [`DROP TABLE ${name}`],
    };
  }
  return {
    create: [
      ...table,
      // Row-level security does not apply to a superuser.
      `CREATE ROLE ${name}`,
      `GRANT SELECT ON ${name} TO ${name}`,
      `ALTER TABLE ${name} ENABLE ROW LEVEL SECURITY`,
      `CREATE POLICY own ON ${name} USING (tenant = current_setting('app.tenant'))`,
    ],
    enter: (tenant?: string) =>
      `SELECT set_config('role', '${name}', true), set_config('app.tenant', '${tenant}', true)`,
    read: `SELECT tenant FROM ${name}`,
    drop: [`DROP TABLE ${name}`, `DROP ROLE ${name}`],
  };
}

export function typeormCases(scene: Scene, { dialect }: Target): void {
  const { stack } = scene;
  const dataSource = () => (stack as unknown as { dataSource: DataSource }).dataSource;

  describe('on TypeORM', () => {
    it('runs each member of a batch as the tenant that an afterTransactionStart subscriber sets for it', async () => {
      const sql = tenancySql(dialect, `tenancy_${randomBytes(6).toString('hex')}`);
      await scene.outsider.run(...sql.create);
      scene.afterTest(() => scene.outsider.run(...sql.drop));
      const request = new AsyncLocalStorage<string>();
      scene.afterTest(() => request.disable());
      dataSource().subscribers.push({
        afterTransactionStart: ({ queryRunner }: TransactionStartEvent) =>
          queryRunner.query(sql.enter(request.getStore())),
      });
      scene.afterTest(() => dataSource().subscribers.pop());

      const key = uniqueKey();
      const barrier = scene.barrier();
      const holder = withLock(key, barrier.pass);
      await barrier.reached;
      const member = () => withLockedTransaction({ key, batch: true }, () => stack.query(sql.read));
      const members = Promise.all(TENANTS.map((tenant) => request.run(tenant, member)));
      barrier.open();
      await holder;
      expect(await members).to.deep.equal(TENANTS.map((tenant) => [{ tenant }]));
    });

    for (const listener of ['afterTransactionCommit', 'afterTransactionRollback']) {
      it(`stores what ${listener} writes while a child keeps the guard`, async () => {
        const key = await newCounter(stack);
        const barrier = scene.barrier();
        let pending = true;
        const write = ({ manager }: TransactionStartEvent) =>
          pending && ((pending = false), manager.insert(Counter, { id: `${key}:heard`, value: 1 }));
        dataSource().subscribers.push({ [listener]: write });
        scene.afterTest(() => dataSource().subscribers.pop());
        let child!: Promise<unknown>;
        const parent = withLockedTransaction(key, async () => {
          const sell = await prepareSale(stack, key);
          child = withTransaction(NEW, () => barrier.pass().then(sell));
          await barrier.reached;
          if (listener === 'afterTransactionRollback') await refuse();
        });
        await answerTo(parent);
        expect(await stack.rows.read(`${key}:heard`)).to.equal(1);
        const rival = await scene.challenge(key);
        barrier.open();
        await child;
        await rival.expectKeptOut();
      });
    }
  });

  describe('a batch on TypeORM', () => {
    const source = () => (scene.stack as unknown as { dataSource: DataSource }).dataSource;

    it("refuses a write through a timed-out member's manager, from a callback that has lost its context", async () => {
      const key = await newCounter(scene.stack);
      const barrier = scene.barrier();
      let manager!: EntityManager;
      const hanging = () => source().transaction((own) => ((manager = own), barrier.pass()));
      const answers = await Promise.all(
        (await queued(key, [hanging, async () => {}], { timeoutMs: TIMEOUT_MS })).map(answerTo),
      );
      const late = await answerTo(manager.update(Counter, key, { value: 1 }));
      expect([...answers, late]).to.deep.equal(['TransactionTimeoutError', 'done', 'TransactionEndedError']);
    });

    it('lets an afterTransactionCommit subscriber read', async () => {
      const key = await newCounter(scene.stack);
      source().subscribers.push({ afterTransactionCommit: ({ manager }) => manager.findOneBy(Counter, { id: key }) });
      scene.afterTest(() => source().subscribers.pop());
      const sell = () => increment(scene.stack, key);
      expect(await Promise.all(await queued(key, [sell, sell]))).to.deep.equal([0, 1]);
    });
  });
}
