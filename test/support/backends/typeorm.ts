import { typeormDatabase } from 'locked-transactional/typeorm';
import { DataSource, EntitySchema, type DataSourceOptions } from 'typeorm';
import { COUNTER_TABLE, type Backend, type BackendOptions } from './backend';

export const Counter = new EntitySchema<{ id: string; value: number }>({
  name: 'Counter',
  tableName: 'counter',
  columns: { id: { type: String, primary: true }, value: { type: Number } },
});

export function connectionOptions({ dialect, url, poolSize }: Omit<BackendOptions, 'guard'>): DataSourceOptions {
  if (dialect === 'sqljs') return { type: 'sqljs' };
  if (dialect === 'sqlite') return { type: 'better-sqlite3', database: url, enableWAL: true };
  return { type: dialect, url, poolSize };
}

export async function open(
  options: BackendOptions,
  adapt = typeormDatabase,
): Promise<Backend & { dataSource: DataSource }> {
  const dataSource = await new DataSource({ ...connectionOptions(options), entities: [Counter] }).initialize();
  await dataSource.query(COUNTER_TABLE);
  // Obtained before the adapter exists, as an application's often are.
  const counters = dataSource.getRepository(Counter);
  const { manager } = dataSource;
  return {
    dataSource,
    database: adapt(dataSource, { guard: options.guard }),
    rows: {
      insert: (id, value) => counters.insert({ id, value }),
      update: (id, value) => manager.update(Counter, { id }, { value }),
      read: async (id) => (await counters.findOneBy({ id }))?.value,
    },
    transaction: (work) => dataSource.transaction(work),
    query: (sql) => dataSource.query(sql),
    close: () => dataSource.destroy(),
  };
}
