import { AsyncLocalStorage } from 'node:async_hooks';
import { randomBytes } from 'node:crypto';
import { expect } from 'chai';
import { withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import type { DataSource, TransactionStartEvent } from 'typeorm';
import { Counter } from '../../support/backends/typeorm';
import { uniqueKey, type Target } from '../../support/stack';
import { NEW, type Scene } from './support/scene';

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

    it('commits a REQUIRES_NEW child while its parent is streaming rows', async () => {
      const key = uniqueKey();
      const ids = Array.from({ length: 500 }, (_, index) => `${key}:row ${index}`);
      await stack.query(`INSERT INTO counter VALUES ${ids.map((id) => `('${id}', 0)`)}`);
      const stored: unknown[] = [];
      await withLockedTransaction(key, async () => {
        const rows = dataSource().createQueryBuilder(Counter, 'counter').whereInIds(ids);
        let read = 0;
        for await (const row of await rows.stream()) {
          if (read++ % 200 > 0) continue;
          const id = `${row.counter_id}:progress`;
          await withTransaction(NEW, () => stack.rows.insert(id, read));
          stored.push(await scene.outsider.value(`SELECT value FROM counter WHERE id = '${id}'`));
        }
      });
      expect(stored).to.deep.equal([1, 201, 401]);
    });
  });
}
