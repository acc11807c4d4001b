import { Client } from 'pg';
import { COUNTER_TABLE } from '../support/backends/backend';

// Few accounts, so that calls meet.
export const ACCOUNTS = ['account:1', 'account:2', 'account:3', 'account:4'];
export const OPENING_BALANCE = 1000;

export const LEASE_MS = 1000;
export const WAIT_MS = 2000;
export const TIMEOUT_MS = 3000;
/** One wait, one transaction, and then a second each for a stalled COMMIT, the ROLLBACK and the release. */
export const CALL_LIMIT_MS = WAIT_MS + TIMEOUT_MS + 3000;

export interface Transfer {
  id: string;
  payer: string;
  payee: string;
  amount: number;
}

/** The bank as the checker sees it: past the library and the proxy, on a new connection each time. */
export class Bank {
  constructor(private readonly url: string) {}

  async query<Row>(sql: string): Promise<Row[]> {
    const client = new Client({ connectionString: this.url }).on('error', () => {});
    await client.connect();
    try {
      return (await client.query(sql)).rows;
    } finally {
      await client.end();
    }
  }

  async open(): Promise<void> {
    await this.query(COUNTER_TABLE);
    await this.query(`INSERT INTO counter VALUES ${ACCOUNTS.map((id) => `('${id}', ${OPENING_BALANCE})`)}`);
    await this.query(
      'CREATE TABLE transfer (place serial PRIMARY KEY, id text UNIQUE, payer text, payee text, amount integer)',
    );
    await this.query('CREATE TABLE attempt (id text PRIMARY KEY)');
  }

  async balances(): Promise<Map<string, number>> {
    const rows = await this.query<{ id: string; value: number }>('SELECT id, value FROM counter');
    return new Map(rows.map(({ id, value }) => [id, value]));
  }

  history(): Promise<Transfer[]> {
    return this.query('SELECT id, payer, payee, amount FROM transfer');
  }

  /** The audit rows, which record a transfer whether or not it is stored. */
  attempts(): Promise<{ id: string }[]> {
    return this.query('SELECT id FROM attempt');
  }

  async lastPlace(): Promise<number> {
    return (await this.query<{ place: number }>('SELECT coalesce(max(place), 0) AS place FROM transfer'))[0].place;
  }

  /** The workers that have stored a transfer after that place in the history. */
  async workersSince(place: number): Promise<string[]> {
    const sql = `SELECT DISTINCT split_part(id, '/', 1) AS worker FROM transfer WHERE place > ${place}`;
    return (await this.query<{ worker: string }>(sql)).map(({ worker }) => worker);
  }
}
