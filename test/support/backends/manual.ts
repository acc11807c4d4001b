// The adapter that the manual shows.
import type { Database } from 'locked-transactional';
import { runCodeOn } from '../page-code';
import { COUNTER_TABLE, type Backend, type BackendOptions } from './backend';

export interface ManualAdapter extends Pick<Backend, 'transaction' | 'close'> {
  database: Database;
  query(sql: string, values?: unknown[]): Promise<Record<string, unknown>[][]>;
}

type Page = { openMysql(url: string, size?: number): ManualAdapter };

export const { openMysql } = runCodeOn<Page>('adapters.md', 'An adapter for PostgreSQL or MySQL');

export async function open({ url, poolSize }: BackendOptions): Promise<Backend> {
  const db = openMysql(url, poolSize);
  await db.query(COUNTER_TABLE);
  return {
    ...db,
    rows: {
      insert: (id, value) => db.query('INSERT INTO counter VALUES (?, ?)', [id, value]),
      update: (id, value) => db.query('UPDATE counter SET value = ? WHERE id = ?', [value, id]),
      read: async (id) => (await db.query('SELECT value FROM counter WHERE id = ?', [id]))[0][0]?.value as number,
    },
    query: async (sql) => (await db.query(sql))[0],
  };
}
