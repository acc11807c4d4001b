import type { ResultTable, StoredResult, TableName } from '../contracts/result-table';
import { advisoryLockId } from './key-hash';
import { ABORTED } from './postgres-errors';
import { silenceLimit } from './postgres-sql';
import { SqlResultTable } from './result-table';
import type { SqlChannel } from './sql-channel';

const UNDEFINED_TABLE = '42P01';
const CREATION_LOCK = advisoryLockId('\x1fcreate tables');
/** As the server would quote it. */
const FULL_NAME = "(pg_identify_object('pg_class'::regclass, tableoid, 0)).identity";
const SCHEMA = `(SELECT nspname::text FROM pg_namespace WHERE oid = (SELECT relnamespace FROM pg_class WHERE oid = new_row.tableoid))`;

/** Sends a receipt and COMMIT in one round trip. False if the transaction was aborted, and has yet to be rolled back. */
export type WithCommit = () => Promise<boolean>;

/** The transaction, as far as a receipt needs it. */
export interface ReceiptSender {
  /** The schema in which each table was first found. */
  readonly schemas: WeakMap<TableName, string>;
  hasSilenceLimit(): boolean;
  /** False if its COMMIT is not a plain one. */
  replaceCommit(commit: WithCommit): boolean;
}

export class PostgresResults extends SqlResultTable implements ResultTable {
  readonly claimTakesSnapshot = true;
  protected readonly now = "(date_part('epoch', statement_timestamp()) * 1000)::int8";

  constructor(
    sql: SqlChannel,
    table: TableName,
    private readonly sender: ReceiptSender,
  ) {
    super(sql, 'postgres', table);
  }

  /** IF NOT EXISTS is no defence against a rival. And it needs the right to create, and blocks the table's writers. */
  override async create(): Promise<void> {
    const lock = `SELECT pg_advisory_xact_lock('${CREATION_LOCK}')`;
    const { rows } = await this.sql.run([lock, `SELECT 1 AS answer WHERE to_regclass('${this.name}') IS NOT NULL`]);
    if (rows[0]?.answer === undefined) await super.create();
  }

  /** The user may have changed `search_path`, so a receipt is written and sought under the table's full name. */
  async writeReceipt(id: string, stored: StoredResult, ttlMs: number, leaseMs: number): Promise<TableName> {
    const { sender, table } = this;
    const limit = sender.hasSilenceLimit() ? [] : [silenceLimit(leaseMs)];
    const schema = table.schema ?? sender.schemas.get(table);
    if (schema === undefined) {
      const insert = `INSERT ${this.values(id, stored, ttlMs)} RETURNING tableoid`;
      const { rows } = await this.run(...limit, `WITH new_row AS (${insert}) SELECT ${SCHEMA} AS answer FROM new_row`);
      sender.schemas.set(table, String(rows[0]?.answer));
      return { ...table, schema: String(rows[0]?.answer) };
    }
    const found = new PostgresResults(this.sql, { ...table, schema }, sender);
    const statements = [...limit, `INSERT ${found.values(id, stored, ttlMs)}`];
    const fail = (error: unknown): never => {
      if (this.isMissing(error)) sender.schemas.delete(table);
      throw found.explain(error);
    };
    const commit: WithCommit = () =>
      this.sql.run([...statements, 'COMMIT']).then(
        ({ command }) => command !== 'ROLLBACK',
        (error: unknown) => this.sql.codeOf(error) !== ABORTED && fail(error),
      );
    if (!sender.replaceCommit(commit)) await this.sql.run(statements).catch(fail);
    return found.table;
  }

  async prune(limit: number): Promise<number> {
    const remove = `DELETE FROM ${this.name} WHERE id = ANY (ARRAY(${this.lockExpired(limit)}))`;
    return (await this.run(`${remove} RETURNING 1 AS answer`)).rows.length;
  }

  /** The result must go where the claim has gone, even if the method changes `search_path`. */
  protected override async insertIfAbsent(values: string): Promise<boolean> {
    const [row] = (await this.run(`INSERT ${values} ON CONFLICT (id) DO NOTHING RETURNING ${FULL_NAME} AS answer`))
      .rows;
    if (row) this.name = String(row.answer);
    return row !== undefined;
  }

  protected isMissing(error: unknown): boolean {
    return this.sql.codeOf(error) === UNDEFINED_TABLE;
  }
}
