// On MySQL and MariaDB a procedure can end the transaction that calls it, with no error. So can DDL.
import { CommitUnknownError, UnexpectedRollbackError } from '../errors';
import { NO_SAVEPOINTS, NO_SUCH_SAVEPOINT } from './mysql-errors';
import type { SqlChannel } from './sql-channel';

const MARK = 'SAVEPOINT locked_transactional_call';
const COMMITTING = 'commit|create|alter|drop|rename|truncate|lock|analyze|check|optimize|repair|flush|grant|revoke';
const COUNTED = `^(Handler_rollback$|Com_(begin|rollback$|${COMMITTING}))`;
const READ_COUNTS = `SHOW SESSION STATUS WHERE Variable_name REGEXP '${COUNTED}'`;

type Ending = 'committed' | 'rolled-back' | 'unknown' | undefined;

/** Finds out what the statements of one transaction that may end it have done. */
export class ProcedureWatch {
  #committed = false;
  #unchecked = false;

  constructor(
    private readonly sql: SqlChannel,
    /** Hears of an error after which the transaction must take no more statements. */
    private readonly onUndone: (error: unknown) => void,
  ) {}

  get mayHaveCommitted(): boolean {
    return this.#committed || this.#unchecked;
  }

  async run<T>(send: () => PromiseLike<T>): Promise<T> {
    // With no transaction open any more, there is nothing to undo.
    if (this.#committed && (await this.#setMark()) && !(await this.#releaseMark())) return send();
    const marked = await this.#setMark();
    const before = await this.#readCounts();
    this.#unchecked = true;
    const [answer] = await Promise.allSettled([send()]);
    const failed = answer.status === 'rejected';
    const ending = await this.#findEnding(marked, before).catch((error: unknown) => {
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

  async #findEnding(marked: boolean, before: ReadonlyMap<string, string>): Promise<Ending> {
    if (marked && (await this.#releaseMark())) return undefined;
    const risen = [...(await this.#readCounts())].filter(([name, count]) => count !== before.get(name));
    const rose = (name: string): boolean => risen.some(([each]) => each === name);
    // START TRANSACTION commits, and a rollback after it concerns the procedure's own work.
    if (rose('Com_begin')) return 'committed';
    const commits = risen.some(([name]) => !name.endsWith('_rollback'));
    if (rose('Com_rollback')) return commits ? 'unknown' : 'rolled-back';
    if (commits) return 'committed';
    // Only MariaDB refuses a mark.
    if (!marked && (await this.#isOpen())) return undefined;
    // The server counts its own rollbacks, of a statement or of the transaction, only there.
    return rose('Handler_rollback') ? 'rolled-back' : 'committed';
  }

  #setMark(): Promise<boolean> {
    return this.#succeeds(MARK, NO_SAVEPOINTS);
  }

  #releaseMark(): Promise<boolean> {
    return this.#succeeds(`RELEASE ${MARK}`, NO_SUCH_SAVEPOINT);
  }

  #succeeds(statement: string, unless: string): Promise<boolean> {
    return this.sql.run([statement]).then(
      () => true,
      (error: unknown) => (this.sql.codeOf(error) === unless ? false : Promise.reject(error)),
    );
  }

  async #isOpen(): Promise<boolean> {
    return Number((await this.sql.run(['SELECT @@in_transaction AS is_open'])).rows[0]?.is_open) === 1;
  }

  async #readCounts(): Promise<Map<string, string>> {
    const { rows } = await this.sql.run([READ_COUNTS]);
    return new Map(rows.map((row) => [String(row.Variable_name), String(row.Value)]));
  }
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
