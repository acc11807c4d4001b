import { QueryFailedError, type DataSource } from 'typeorm';
import { start } from '../../support/promises';
import { asQueryRunner, type Runner } from './runner';

type Logged = <T>(statements: readonly string[], send: () => Promise<T>) => Promise<T>;

/** Sends the library's own SQL past the runner, with the log entries and the error class that the runner would give. */
export function logged(dataSource: DataSource, runner: Runner): Logged {
  return (statements, send) => {
    for (const statement of statements) dataSource.logger.logQuery(statement, undefined, asQueryRunner(runner));
    return start(send).catch((error: unknown) => {
      const sql = statements.join('; ');
      dataSource.logger.logQueryError(error as Error, sql, undefined, asQueryRunner(runner));
      throw new QueryFailedError(sql, undefined, error as Error);
    });
  };
}
