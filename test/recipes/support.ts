import { configure, type Handle } from 'locked-transactional';
import { typeormDatabase } from 'locked-transactional/typeorm';
import type { DataSource, ObjectLiteral, Repository } from 'typeorm';
import { Barrier, until } from '../support/race';
import { urlOf } from '../support/shared-servers';
import { loadRecipe } from './page';

type SetUp = { connect(entity: object): Promise<{ dataSource: DataSource }> };

export interface Table<Row extends ObjectLiteral> {
  rows: Repository<Row>;
  handle: Handle;
  /** Stops the next `rows.update` before it is sent, which is between a recipe's read and its write. */
  stopNextUpdate(): Barrier;
}

/** The entity's table on PostgreSQL for the surrounding `describe`, made by the page's own set-up. */
export function useTable<Row extends ObjectLiteral>(entity: new () => Row): Table<Row> {
  let dataSource: DataSource;
  let next: Barrier | undefined;
  const table = { stopNextUpdate: () => (next = new Barrier()) } as Table<Row>;
  before(async function () {
    this.timeout(600_000); // The first use may install a server.
    const env = { POSTGRES_URL: await urlOf('postgres') };
    ({ dataSource } = await loadRecipe<SetUp>('Set-up', { process: { env } }).connect(entity));
    // A test stops a holder on purpose, and a slow machine must not time its waiter out.
    table.handle = configure({ database: typeormDatabase(dataSource), defaults: { waitMs: 30_000 } });
    const rows = dataSource.getRepository(entity);
    table.rows = rows.extend({
      async update(...args: Parameters<typeof rows.update>) {
        const barrier = next;
        next = undefined;
        await barrier?.pass();
        return rows.update(...args);
      },
    });
  });
  after(async () => {
    await table.handle?.close();
    await dataSource?.query(`DROP TABLE ${table.rows.metadata.tableName}`);
    await dataSource?.destroy();
  });
  return table;
}

export function untilWaiting(handle: Handle, calls: number): Promise<void> {
  const waiting = () => handle.locks().reduce((sum, each) => sum + each.waiting, 0);
  return until(`${calls} calls wait for a key`, () => waiting() === calls);
}
