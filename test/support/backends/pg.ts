import { withTransaction } from 'locked-transactional';
import { pgDatabase } from 'locked-transactional/pg';
import { Pool, type PoolConfig } from 'pg';
import { COUNTER_TABLE, type Backend, type BackendOptions } from './backend';

export async function openPool({ url, poolSize }: BackendOptions, more?: PoolConfig): Promise<Pool> {
  const pool = new Pool({ connectionString: url, max: poolSize, ...more }).on('error', () => {});
  await pool.query(COUNTER_TABLE);
  return pool;
}

/** pg gives a list of results for several statements. */
export const rowsOf = (result: { rows?: Record<string, unknown>[] }) => result.rows ?? [];

export async function open(options: BackendOptions): Promise<Backend & { pool: Pool }> {
  const pool = await openPool(options);
  return {
    pool,
    database: pgDatabase(pool, { guard: options.guard }),
    rows: {
      insert: (id, value) => pool.query('INSERT INTO counter VALUES ($1, $2)', [id, value]),
      update: (id, value) => pool.query({ text: 'UPDATE counter SET value = $2 WHERE id = $1', values: [id, value] }),
      read: async (id) => (await pool.query('SELECT value FROM counter WHERE id = $1', [id])).rows[0]?.value,
    },
    // pg has no transaction call.
    transaction: (work) => withTransaction({ propagation: 'NESTED' }, work),
    query: (sql) => pool.query(sql).then(rowsOf),
    close: () => pool.end(),
  };
}
