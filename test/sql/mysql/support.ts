import { createHash } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { createConnection, type Connection } from 'mysql2/promise';
import { targets, type Stack, type Target } from '../../support/stack';

const chosen = targets.filter(({ dialect }) => dialect === 'mariadb' || dialect === 'mysql');

/** MariaDB on TypeORM, unless TARGETS names MySQL or MariaDB pairs. */
export const mysqlTargets: Target[] = chosen.length > 0 ? chosen : [{ orm: 'typeorm', dialect: 'mariadb' }];

const sha256 = (text: string) => createHash('sha256').update(text).digest('hex');

export const lockName = (database: string, key: string) => sha256(`${database}:${sha256(key)}`);

export async function until(condition: () => Promise<unknown>): Promise<void> {
  const deadline = Date.now() + 20_000;
  while (!(await condition())) {
    if (Date.now() > deadline) throw new Error(`Never true: ${condition}`);
    await sleep(10);
  }
}

export const failureOf = (call: Promise<unknown>): Promise<Error> =>
  call.then(
    () => Promise.reject(new Error('The call did not fail.')),
    (error) => error,
  );

/** A session that knows nothing of the library. */
export class Outsider {
  connection!: Connection;
  database!: string;

  async value(sql: string, ...parameters: unknown[]): Promise<unknown> {
    const [rows] = await this.connection.query(sql, parameters);
    return Array.isArray(rows) ? Object.values(rows[0] ?? {})[0] : undefined;
  }

  /** The id of the session that has the key's guard, or null. */
  holder = (key: string) => this.value('SELECT IS_USED_LOCK(?)', lockName(this.database, key));
  take = (key: string, seconds = 0) => this.value('SELECT GET_LOCK(?, ?)', lockName(this.database, key), seconds);
  free = (key: string) => this.value('SELECT RELEASE_LOCK(?)', lockName(this.database, key));

  /** Resolves when the session is in that state, or runs a statement like that. */
  sees = (id: unknown, pattern: string) =>
    until(() =>
      this.value(
        'SELECT 1 FROM information_schema.processlist WHERE id = ? AND (state LIKE ? OR info LIKE ?)',
        ...[id, pattern, pattern],
      ),
    );
}

export function useOutsider(stack: Stack): Outsider {
  const outsider = new Outsider();
  beforeEach(async () => {
    outsider.connection = await createConnection(stack.options.url!);
    outsider.database = String(await outsider.value('SELECT DATABASE()'));
  });
  afterEach(() => outsider.connection.destroy());
  return outsider;
}

/** One value, read through the ORM, so in the current transaction. */
export async function read(stack: Pick<Stack, 'query'>, expression: string): Promise<number> {
  return Number((await stack.query(`SELECT ${expression} AS answer`))[0].answer);
}
