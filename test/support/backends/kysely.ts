import { CompiledQuery, Kysely, PostgresDialect } from 'kysely';
import { kyselyDatabase } from 'locked-transactional/kysely';
import type { Pool } from 'pg';
import type { Backend, BackendOptions } from './backend';
import { openPool } from './pg';

export interface Tables {
  counter: { id: string; value: number };
}

export type KyselyBackend = Backend & { pool: Pool; db: Kysely<Tables> };

export async function open(options: BackendOptions): Promise<KyselyBackend> {
  const pool = await openPool(options);
  const db = new Kysely<Tables>({ dialect: new PostgresDialect({ pool }) });
  // Obtained before the adapter exists, as an application's often are.
  const counters = db.selectFrom('counter').select('value');
  return {
    pool,
    db,
    database: kyselyDatabase(db, pool, { guard: options.guard }),
    rows: {
      insert: (id, value) => db.insertInto('counter').values({ id, value }).execute(),
      update: (id, value) =>
        db.withSchema('public').updateTable('counter').set({ value }).where('id', '=', id).execute(),
      read: async (id) => (await counters.where('id', '=', id).executeTakeFirst())?.value,
    },
    transaction: (work) => db.transaction().execute(work),
    query: async (sql) => (await db.executeQuery<Record<string, unknown>>(CompiledQuery.raw(sql))).rows,
    close: () => pool.end(),
  };
}
