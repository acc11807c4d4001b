import type { EventEmitter } from 'node:events';
import type { DataSource } from 'typeorm';
import { postgresDialect } from '../../sql/dialects';
import type { PoolSettings } from '../../sql/pg-cancel';
import {
  abandonCursor,
  isInTransaction,
  restsInTransaction,
  runningQuery,
  sendTogether,
  transactionStatus,
  type PgSession,
} from '../../sql/pg-client';
import { ABORTED } from '../../sql/postgres-errors';
import { askIfKeepsSnapshot } from '../../sql/postgres-settings';
import { NOTHING } from '../../sql/postgres-sql';
import { nodePostgres } from '../base/node-postgres';
import { DriverSession, isConflict, watchErrors } from '../base/session';
import { connected, gatedRunner, type Driver, type Session, type StatusReader } from './driver';
import { logged } from './logged';
import { clientOf, type Runner } from './runner';

type PgClient = PgSession & EventEmitter;

type PostgresRunner = Runner & { databaseConnection: PgClient; releasePostgresConnection(error: Error): unknown };

/** Nothing if the transaction is aborted. An error reaches its caller before the status does. */
async function keepsSnapshot(client: PgClient): Promise<boolean | undefined> {
  try {
    return await askIfKeepsSnapshot(async (sql) => (await sendTogether(client, [sql])).rows);
  } catch (error) {
    if ((error as { code?: unknown }).code === ABORTED) return undefined;
    throw error;
  }
}

const status: StatusReader = {
  seemsOpen: (runner) => isInTransaction(clientOf(runner)) === true,
  outlastsBegin: (runner) => restsInTransaction(clientOf(runner)),
  async isAborted(runner) {
    const client = clientOf<PgClient>(runner);
    const isFine = client.readyForQuery && transactionStatus(client) === 'T';
    return !isFine && (await keepsSnapshot(client)) === undefined;
  },
  isBusy: (runner) => Boolean(runningQuery(clientOf(runner))),
  async ask(runner) {
    const client = clientOf<PgClient>(runner);
    if (isInTransaction(client) === false && !runningQuery(client)) return 'autocommit';
    const keeps = await keepsSnapshot(client);
    return isInTransaction(client) ? (keeps ? 'snapshot' : 'open') : 'autocommit';
  },
};

export function postgresDriver(dataSource: DataSource): Driver {
  const dialect = postgresDialect();
  const driver = nodePostgres(() => (dataSource.driver as { master?: { options?: PoolSettings } }).master?.options);
  return {
    hasGuard: true,
    connect: () => connected(gatedRunner(dataSource)),
    status,
    isConflict: (error) => isConflict(dialect, driver, error),
    open(given, begun) {
      const runner = given as PostgresRunner;
      // The runner would drop the command tag, and the results of all statements after the first.
      const session = new DriverSession(dialect, driver, runner.databaseConnection, logged(dataSource, runner), begun);
      return new PostgresSession(runner, session);
    },
  };
}

class PostgresSession implements Session {
  readonly control: Session['control'];

  constructor(
    private readonly runner: PostgresRunner,
    private readonly session: DriverSession<PgSession>,
  ) {
    this.control = session.control;
  }

  watch(onBroken: (cause: unknown) => void): (destroyed: boolean) => void {
    return watchErrors(this.session.client as PgClient, onBroken);
  }

  answersIfIdle(): Promise<boolean> | undefined {
    const { client } = this.session;
    return runningQuery(client) ? undefined : sendTogether(client, [NOTHING]).then(() => true);
  }

  interrupt(): Promise<void> {
    return this.session.interrupt();
  }

  destroy(): void {
    abandonCursor(this.session.client);
    this.runner.releasePostgresConnection(new Error('Unfit for the pool.'));
  }
}
