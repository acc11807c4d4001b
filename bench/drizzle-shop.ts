import { eq } from 'drizzle-orm';
import { drizzle, type NodePgDatabase } from 'drizzle-orm/node-postgres';
import { integer, pgTable, serial } from 'drizzle-orm/pg-core';
import { POOL_SIZE } from './shop';

const stock = pgTable('bench_stock', { sku: integer().primaryKey(), units: integer().notNull() });
const sale = pgTable('bench_sale', { id: serial().primaryKey(), sku: integer().notNull() });

export function openDrizzleShop(url: string): NodePgDatabase {
  return drizzle({ connection: { connectionString: url, max: POOL_SIZE, idleTimeoutMillis: 0 } });
}

export async function drizzleSale(db: NodePgDatabase, sku: number): Promise<void> {
  const [{ units }] = await db.select().from(stock).where(eq(stock.sku, sku));
  await db
    .update(stock)
    .set({ units: units - 1 })
    .where(eq(stock.sku, sku));
  await db.insert(sale).values({ sku });
}
