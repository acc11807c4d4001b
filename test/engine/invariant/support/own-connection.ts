import type { Pool, PoolClient } from 'pg';
import type { DataSource, QueryRunner } from 'typeorm';
import type { Stack } from '../../../support/stack';

export type Own = QueryRunner & PoolClient;

export function dataSourceOf(stack: Stack): DataSource {
  return (stack as Stack & { dataSource: DataSource }).dataSource;
}

/** On a TypeORM query runner, or on a client of pg. */
export async function onOwnConnection<T>(stack: Stack, use: (own: Own) => Promise<T>): Promise<T> {
  const { pool } = stack as Stack & { pool: Pool };
  const own = (dataSourceOf(stack)?.createQueryRunner() ?? (await pool.connect())) as Own;
  return use(own).finally(() => own.release());
}
