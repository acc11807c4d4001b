import type { EventEmitter } from 'node:events';
import type { DataSource } from 'typeorm';
import { mysqlDialect } from '../../sql/dialects';
import type { MysqlHints } from '../../sql/mysql-guards';
import { sendOwn } from '../../sql/own-statements';
import { IN_TRANSACTION, mysqlResult, type SqlResult } from '../../sql/sql-channel';
import { ignore } from '../../support/promises';
import type { SqlDriver } from '../base/driver';
import { DriverSession, isConflict, watchErrors } from '../base/session';
import { Shutdown } from '../base/shutdown';
import { connected, gatedRunner, type Driver, type StatusReader } from './driver';
import { logged } from './logged';
import { clientOf } from './runner';

/** A pooled connection of mysql2, or of mysql. */
interface MysqlClient extends EventEmitter {
  readonly threadId: number;
  readonly config: { readonly database?: string };
  query(options: object, callback: (error: Error | null, rows: unknown) => void): unknown;
  destroy(): void;
  /** Only mysql has it. */
  readonly _protocol?: { readonly _queue: readonly unknown[] };
  /** Only mysql2 has these two. */
  readonly _command?: unknown;
  readonly stream?: { destroy(error: Error): unknown };
}

const AUTOCOMMIT = 2;

function query(client: MysqlClient, sql: string): Promise<unknown> {
  return new Promise((resolve, reject) => {
    const options = { sql, rowsAsArray: false, nestTables: false };
    sendOwn(() => client.query(options, (error, rows) => (error ? reject(error) : resolve(rows))));
  });
}

function send(client: MysqlClient, sql: string): Promise<SqlResult> {
  return query(client, sql).then(mysqlResult);
}

function isBusy({ _command, _protocol }: MysqlClient): boolean {
  return Boolean(_command ?? _protocol?._queue.length);
}

function flagsOf(result: unknown): number | undefined {
  const { raw = result } = Object(result) as { raw?: unknown };
  // A procedure, or several statements, give a list that ends in the last summary.
  return (Object(Array.isArray(raw) ? raw.at(-1) : raw) as { serverStatus?: number }).serverStatus;
}

const status: StatusReader = {
  // Rows, as those of RETURNING, come with no flags.
  seemsOpen: (_runner, result) => result !== undefined && Boolean((flagsOf(result) ?? IN_TRANSACTION) & IN_TRANSACTION),
  isBusy: (runner) => isBusy(clientOf(runner)),
  async ask(runner) {
    const flags = flagsOf(await query(clientOf(runner), 'DO 0')) ?? 0;
    // The server does not tell the level of an open transaction.
    return flags & IN_TRANSACTION ? 'snapshot' : flags & AUTOCOMMIT ? 'autocommit' : 'manual';
  },
};

/** The pool may be full of the very work that this is about. */
function connectOutsidePool(client: MysqlClient): MysqlClient {
  const Client = client.constructor as new (pool: undefined, options: { config: object }) => MysqlClient;
  return new Client(undefined, { config: client.config }).on('error', ignore);
}

/** By itself, the driver would leave the statements under way unanswered for ever. */
function destroy(client: MysqlClient): void {
  client.on('error', ignore).destroy();
  client.stream?.destroy(new Error('Connection closed, since it is unfit for the pool.'));
}

const mysql2: SqlDriver<MysqlClient> = {
  async run(client, statements) {
    let result: SqlResult = { rows: [] };
    for (const sql of statements) result = await send(client, sql);
    return result;
  },
  sessionId: (client) => client.threadId,
  askOutside(client, sql, done) {
    const other = connectOutsidePool(client);
    done.addEventListener('abort', () => other.destroy());
    return send(other, sql);
  },
};

export function mysqlDriver(dataSource: DataSource): Driver {
  const hints: MysqlHints = {};
  const dialect = mysqlDialect(hints);
  const withLeftLevel = new WeakSet<MysqlClient>();
  const shutdown = new Shutdown(() => new Error('The DataSource was destroyed while the transaction was open.'));
  const disconnect = dataSource.driver.disconnect.bind(dataSource.driver);
  dataSource.driver.disconnect = () => shutdown.before(disconnect);
  return {
    hasGuard: true,
    shutdown,
    identity: () => dialect.identity ?? null,
    connect: () => connected(gatedRunner(dataSource)),
    commitsDdl: true,
    status: { ...status, rollsBack: (error) => isConflict(dialect, mysql2, error) },
    isConflict: (error) => isConflict(dialect, mysql2, error),
    noteLeftLevel: (runner) => void withLeftLevel.add(clientOf<MysqlClient>(runner)),
    open(runner, begun) {
      const client = clientOf<MysqlClient>(runner);
      hints.database ??= client.config.database ?? '';
      const session = new DriverSession(dialect, mysql2, client, logged(dataSource, runner), begun);
      const { control, codeOf } = session;
      // A transaction that the user began may be opened here more than once.
      if (begun ? withLeftLevel.has(client) : withLeftLevel.delete(client)) control.doubtIsolation();
      let observer: MysqlClient | undefined;
      const observe = (sql: string): Promise<SqlResult> => {
        const used = (observer ??= connectOutsidePool(client));
        return send(used, sql).catch(() => {
          // The server closes a connection that is idle for long.
          if (observer === used) observer = (used.destroy(), connectOutsidePool(client));
          return send(observer ?? used, sql);
        });
      };
      return {
        control,
        watch(onBroken) {
          const stop = watchErrors(client, onBroken);
          return (destroyed) => (stop(destroyed), (observer = void observer?.destroy()));
        },
        // A paused stream pauses the socket, so its closing goes unheard.
        guardsStand: () => control.guardsStand({ codeOf, run: ([sql = '']) => observe(sql) }),
        answersIfIdle: () => (isBusy(client) ? undefined : query(client, 'DO 0').then(() => true)),
        interrupt: () => session.interrupt(),
        destroy: () => destroy(client),
      };
    },
  };
}
