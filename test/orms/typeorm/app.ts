import { randomUUID } from 'node:crypto';
import { configure, detach, withLock, type Config, type Handle } from 'locked-transactional';
import { typeormDatabase, type TypeormDatabaseOptions } from 'locked-transactional/typeorm';
import { DataSource, type DataSourceOptions, type Repository } from 'typeorm';
import type { Dialect } from '../../support/backends/backend';
import { connectionOptions } from '../../support/backends/typeorm';
import { databaseUrl } from '../../support/stack';
import { Author, Book, entities } from './entities';

export { Barrier, refuse, Refused } from '../../../src/testing/conformance/case';

export const DIALECTS: Dialect[] = ['postgres', 'sqlite', 'sqljs'];

export interface App {
  dataSource: DataSource;
  handle: Handle;
  authors: Repository<Author>;
  books: Repository<Book>;
  add(name: string): Promise<unknown>;
  names(): Promise<string[]>;
  close(): Promise<void>;
}

/** Not yet initialized. Its tables are its own. */
export async function newDataSource(dialect: Dialect, options: object = {}): Promise<DataSource> {
  const connection = connectionOptions({ dialect, url: await databaseUrl(dialect), poolSize: 5 });
  const entityPrefix = `t${randomUUID().slice(0, 8)}_`;
  return new DataSource({ ...connection, entities, entityPrefix, synchronize: true, ...options } as DataSourceOptions);
}

export async function openApp(
  dataSource: DataSource,
  config: Partial<Config> = {},
  adapter?: TypeormDatabaseOptions,
): Promise<App> {
  if (!dataSource.isInitialized) await dataSource.initialize();
  const authors = dataSource.getRepository(Author);
  const handle = configure({ database: typeormDatabase(dataSource, adapter), ...config });
  return {
    dataSource,
    handle,
    authors,
    books: dataSource.getRepository(Book),
    add: (name) => authors.insert({ name }),
    names: async () => (await authors.find({ order: { name: 'ASC' } })).map(({ name }) => name),
    close: () => handle.close().then(() => dataSource.destroy()),
  };
}

/** An application for the surrounding `describe`, with no authors and no subscribers at the start of each test. */
export function useApp(dialect: Dialect, options: object = {}, config: Partial<Config> = {}): App {
  const app = {} as App;
  before(async function () {
    this.timeout(600_000); // The first use may install a server.
    Object.assign(app, await openApp(await newDataSource(dialect, options), config));
  });
  afterEach(async () => {
    app.dataSource.subscribers.length = 0;
    await app.books.createQueryBuilder().delete().execute();
    await app.authors.createQueryBuilder().delete().execute();
  });
  after(() => app.close?.());
  return app;
}

export const failureOf = (call: Promise<unknown>): Promise<Error> =>
  call.then(
    () => Promise.reject(new Error('The call did not fail.')),
    (error) => error,
  );

export const isLocked = (key: string, database?: string): Promise<boolean> =>
  detach(() => withLock({ key, database, waitMs: 0, onBusy: () => true }, () => false));
