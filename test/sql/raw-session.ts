import { createConnection } from 'mysql2/promise';
import { Client } from 'pg';
import type { Dialect } from '../support/backends/backend';
import { databaseUrl } from '../support/stack';

type Row = Record<string, unknown>;

/** One connection of the plain driver, which knows nothing of the library. */
export interface Session {
  /** The first column of the first row. */
  value(sql: string): Promise<unknown>;
  /** Sends the statements one by one. */
  run(...statements: string[]): Promise<void>;
  close(): Promise<void>;
}

// Some tests have the server end the session, which both drivers report as an event.
async function connect(dialect: Dialect, url: string) {
  if (dialect === 'postgres') {
    const client = new Client({ connectionString: url }).on('error', () => {});
    await client.connect();
    return { rows: async (sql: string): Promise<Row[]> => (await client.query(sql)).rows, close: () => client.end() };
  }
  const connection = await createConnection(url);
  connection.on('error', () => {});
  return {
    rows: async (sql: string) => (await connection.query(sql))[0] as Row[],
    close: async () => connection.destroy(),
  };
}

export async function openSession(dialect: Dialect, url: string): Promise<Session> {
  const { rows, close } = await connect(dialect, url);
  return {
    value: async (sql) => Object.values((await rows(sql))[0] ?? {})[0],
    async run(...statements) {
      for (const sql of statements) await rows(sql);
    },
    close,
  };
}

/** A new session for each test of the surrounding `describe`. */
export function useSession(dialect: Dialect): Session {
  const session = {} as Session;
  before(function () {
    this.timeout(600_000); // The first use may install a server.
    return databaseUrl(dialect);
  });
  beforeEach(async () => void Object.assign(session, await openSession(dialect, await databaseUrl(dialect))));
  afterEach(() => session.close?.());
  return session;
}
