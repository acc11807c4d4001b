import 'reflect-metadata';
import { randomUUID } from 'node:crypto';
import { setImmediate as nextTurn } from 'node:timers/promises';
import type * as compat from 'locked-transactional/typeorm-transactional';
import { DataSource, EntitySchema } from 'typeorm';
import { connectionOptions } from '../../support/backends/typeorm';

export const ORIGINAL = 'typeorm-transactional';
export const COMPAT = 'locked-transactional/typeorm-transactional';

export type Api = typeof compat;

export interface Setup {
  dialect: 'postgres' | 'sqlite';
  url: string;
  storageDriver?: `${compat.StorageDriver}`;
  patch?: boolean;
  poolSize?: number;
}

/** A DataSource that is not initialized, with a table of its own. */
export function createDatabase({ dialect, url, poolSize = 5 }: Setup) {
  const table = `note_${randomUUID().replaceAll('-', '')}`;
  const Note = new EntitySchema<{ id: string }>({
    name: table,
    tableName: table,
    columns: { id: { type: String, primary: true } },
  });
  const dataSource = new DataSource({ ...connectionOptions({ dialect, url, poolSize }), entities: [Note] });
  const notes = dataSource.getRepository(Note);
  return {
    dataSource,
    table,
    Note,
    notes,
    storedManager: dataSource.manager,
    write: (id: string) => notes.insert({ id }),
    async open() {
      await dataSource.initialize();
      await dataSource.query(`CREATE TABLE ${table} (id varchar(80) PRIMARY KEY)`);
    },
    /** Returns the rows, and empties the table. */
    async takeRows() {
      const rows = await notes.find();
      await dataSource.query(`DELETE FROM ${table}`);
      return rows.map(({ id }) => id).sort();
    },
    async close() {
      await dataSource.query(`DROP TABLE ${table}`);
      await dataSource.destroy();
    },
  };
}

export type TestDatabase = ReturnType<typeof createDatabase>;

/** Lets the hooks that are due run. */
export async function hooksDone() {
  await nextTurn();
  await nextTurn();
}

export function describeError(error: unknown) {
  return `${(error as Error).name}: ${(error as Error).message}`;
}

export const failureOf = (promise: Promise<unknown>): Promise<Error> =>
  promise.then(
    () => Promise.reject(new Error('Expected a rejection.')),
    (error) => error,
  );
