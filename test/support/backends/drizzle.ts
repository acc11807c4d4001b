import { eq, relations } from 'drizzle-orm';
import { drizzle } from 'drizzle-orm/node-postgres';
import { integer, pgTable, varchar } from 'drizzle-orm/pg-core';
import { drizzleDatabase } from 'locked-transactional/drizzle';
import type { BackendOptions } from './backend';
import { openPool, rowsOf } from './pg';

export const counter = pgTable('counter', { id: varchar().primaryKey(), value: integer().notNull() });
const twins = relations(counter, ({ one }) => ({
  twin: one(counter, { fields: [counter.id], references: [counter.id] }),
}));
export const schema = { counter, twins };

export type DrizzleBackend = Awaited<ReturnType<typeof open>>;

export async function open(options: BackendOptions) {
  const pool = await openPool(options);
  const db = drizzle(pool, { schema });
  // Obtained before the adapter exists, as an application's often are.
  const counters = db.query.counter;
  return {
    pool,
    db,
    database: drizzleDatabase(db, { guard: options.guard }),
    rows: {
      insert: async (id: string, value: number) => db.insert(counter).values({ id, value }),
      update: async (id: string, value: number) => db.update(counter).set({ value }).where(eq(counter.id, id)),
      read: async (id: string) => (await counters.findFirst({ where: eq(counter.id, id) }))?.value,
    },
    transaction: <T>(work: () => Promise<T>) => db.transaction(work),
    query: (sql: string) => db.execute(sql).then(rowsOf),
    close: () => pool.end(),
  };
}
