import type { DataSource } from 'typeorm';
import type { Database } from '../../contracts/database';
import { hasMethods } from '../../support/check-options';
import { guardOption } from '../base/options';
import { TypeormAdapter } from './adapter';

/** The options of `typeormDatabase`. */
export interface TypeormDatabaseOptions {
  /** `false` takes no lock in the database, which leaves a lock as strong as its lease. Default `true`. */
  guard?: boolean | undefined;
}

/** Makes the DataSource's repositories and managers join the current transaction. Call it before or after `initialize()`. */
export function typeormDatabase(dataSource: DataSource, options?: TypeormDatabaseOptions): Database {
  if (!hasMethods(dataSource, 'createQueryRunner', 'createEntityManager')) {
    throw new TypeError(
      'typeormDatabase takes a TypeORM DataSource, such as new DataSource(options) or manager.connection.',
    );
  }
  if (!hasMethods(dataSource, 'initialize')) {
    throw new TypeError(
      'typeormDatabase needs TypeORM 0.3.20 or later, and this is a Connection of 0.2. Upgrade TypeORM.',
    );
  }
  return new TypeormAdapter(dataSource, guardOption('typeormDatabase', dataSource, options));
}
