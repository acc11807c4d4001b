// On MySQL and MariaDB a procedure can end the transaction that calls it, with no error. So can DDL.
import { CommitUnknownError, PropagationError, UnexpectedRollbackError } from '../errors';
import { NO_SAVEPOINTS, NO_SUCH_SAVEPOINT } from './mysql-errors';
import { PROVE_OPEN } from './mysql-sql';
import type { SqlChannel } from './sql-channel';
import { DDL, isImplicitCommit } from './statement-text';

const MARK = 'SAVEPOINT locked_transactional_call';
const COUNTS_DDL = new RegExp(`^Com_(?!.*temporary)(?:${DDL})`);
const COUNTED = `^(Handler_rollback$|Com_(begin|commit|rollback$|${DDL}))`;
const READ_COUNTS = `SHOW SESSION STATUS WHERE Variable_name REGEXP '${COUNTED}'`;

type Counts = ReadonlyMap<string, string>;
type Ending = 'committed' | 'rolled-back' | 'unknown' | undefined;

/** Finds out what the statements of one transaction that may end it have done. */
export class ProcedureWatch {
  #committed = false;
  #closed = false;
  #unchecked = false;

  constructor(
    private readonly sql: SqlChannel,
    /** Hears of an error after which the transaction must take no more statements. */
    private readonly onUndone: (error: unknown) => void,
  ) {}

  get mayHaveCommitted(): boolean {
    return this.#committed || this.#unchecked;
  }

  /** Whether it has committed, and the statements since then commit by themselves. */
  get leftNoTransaction(): boolean {
    return this.#closed;
  }

  /** A mark is exact and leaves FOUND_ROWS() alone, but it would get in the way of the user's savepoints. */
  async run<T>(statement: string, send: () => PromiseLike<T>, mayMark: boolean): Promise<T> {
    const before = this.#closed ? undefined : await this.#readCounts();
    const marked = mayMark && !this.#closed && (await succeeds(this.sql, [MARK], NO_SAVEPOINTS));
    this.#unchecked = true;
    const [answer] = await Promise.allSettled([send()]);
    const failed = answer.status === 'rejected';
    const ending = await this.#check(statement, before, marked).catch((error: unknown) => {
      throw failed ? answer.reason : error;
    });
    this.#unchecked = false;
    this.#committed ||= ending === 'committed' || ending === 'unknown';
    const undone = ending === 'rolled-back' || ending === 'unknown';
    if (!failed && !undone) return answer.value;
    const error: unknown = failed ? answer.reason : this.#committed ? partlyUndone() : rolledBack();
    if (undone) this.onUndone(error);
    throw error;
  }

  async #check(statement: string, before: Counts | undefined, marked: boolean): Promise<Ending> {
    if (marked && (await succeeds(this.sql, [`RELEASE ${MARK}`], NO_SUCH_SAVEPOINT))) return undefined;
    const ending = before ? await this.#findEnding(statement, before, marked) : 'committed';
    if (ending === 'committed') this.#closed = !(await isOpen(this.sql));
    return ending;
  }

  async #findEnding(statement: string, before: Counts, markHasGone: boolean): Promise<Ending> {
    const risen = [...(await this.#readCounts())].filter(([name, count]) => count !== before.get(name));
    const rose = (name: string): boolean => risen.some(([each]) => each === name);
    // START TRANSACTION commits, and a rollback after it concerns the procedure's own work.
    if (rose('Com_begin')) return 'committed';
    const undone = rose('Com_commit') || risen.some(([name]) => COUNTS_DDL.test(name)) ? 'unknown' : 'rolled-back';
    if (rose('Com_rollback')) return undone;
    if (rose('Com_commit')) return 'committed';
    if (!markHasGone && (await isOpen(this.sql))) return undefined;
    // The server counts its own rollbacks only there, both of a statement and of the transaction.
    return rose('Handler_rollback') && !isImplicitCommit(statement) ? undone : 'committed';
  }

  async #readCounts(): Promise<Counts> {
    const { rows } = await this.sql.run([READ_COUNTS]);
    return new Map(rows.map((row) => [String(row.Variable_name), String(row.Value)]));
  }
}

/** A transaction that has touched an Aria table refuses savepoints, and so is still open. */
export function isOpen(sql: SqlChannel): Promise<boolean> {
  return succeeds(sql, PROVE_OPEN, NO_SUCH_SAVEPOINT).catch(
    (error: unknown) => sql.codeOf(error) === NO_SAVEPOINTS || Promise.reject(error),
  );
}

function succeeds(sql: SqlChannel, statements: readonly string[], unless: string): Promise<boolean> {
  return sql.run(statements).then(
    () => true,
    (error: unknown) => (sql.codeOf(error) === unless ? false : Promise.reject(error)),
  );
}

export function notUndone(cause: unknown): PropagationError {
  return new PropagationError(
    'A savepoint could not be rolled back, because DDL or a procedure has committed the transaction. The work so far ' +
      'is stored. Run such SQL outside any transaction.',
    { cause },
  );
}

export function undoneUnheard(): UnexpectedRollbackError {
  return new UnexpectedRollbackError(
    'The database has rolled back the transaction during a stream, probably for a deadlock. It is safe to try again.',
  );
}

function rolledBack(): UnexpectedRollbackError {
  return new UnexpectedRollbackError(
    'A procedure has rolled back the transaction that called it, and with it all earlier work. Let its handler ' +
      'RESIGNAL the error, or roll back to a savepoint of its own.',
  );
}

function partlyUndone(): CommitUnknownError {
  return new CommitUnknownError(
    'A procedure has rolled back in a transaction that its SQL has also committed, so the work may or may not be ' +
      'stored. Read it back under the same key, and leave COMMIT and ROLLBACK to the call that began the transaction.',
  );
}
