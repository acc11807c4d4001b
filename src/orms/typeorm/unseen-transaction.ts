// A session can be in a transaction that no SQL text has shown: one begun through the driver or a procedure, or left by
// the connection's last user. Under a lock, the server is asked.
import type { DatabaseHost, ForeignTransaction } from '../../contracts/database';
import { isRead, isWrite } from '../../sql/statement-text';
import { ignore, settlesWithin } from '../../support/promises';
import { leftInTransaction } from '../base/statements';
import type { SessionStatus, StatusReader } from './driver';
import { STANDSTILL_AT_COMMIT_MS } from './limits';
import { clientOf, type Runner } from './runner';

/** The pooled connections on which a statement has been found to commit by itself. */
const clean = new WeakSet<object>();

/** Has the connection's next user under a lock ask again. */
export function distrustConnection(runner: Runner): void {
  clean.delete(clientOf<object>(runner));
}

/** For a runner of one operation, which nobody would commit. */
export async function admitOnPooled(runner: Runner, status: StatusReader, sql: string): Promise<void> {
  if (clean.has(clientOf<object>(runner)) && !status.seemsOpen(runner)) return;
  const found = await status.ask(runner);
  if (found === 'autocommit') clean.add(clientOf<object>(runner));
  else if (found !== 'open' || isWrite(sql)) throw leftInTransaction();
}

/** That of the user's own runner. */
export class UnseenTransaction implements ForeignTransaction {
  /** Its true start is unknown, so it is judged by whether it is still open when the call ends. */
  readonly startedAt = Infinity;
  /** Whether it may have a write of a locked call that is not committed. */
  #open = false;
  /** When the session last had no transaction. */
  #clearAt = -Infinity;
  #asked: Promise<SessionStatus> | undefined;
  #lastAnswer: Promise<boolean> | undefined;

  constructor(
    private readonly runner: Runner,
    private readonly status: StatusReader,
  ) {}

  get open(): boolean {
    return this.#open;
  }

  get ending(): Promise<boolean> | undefined {
    if (this.#lastAnswer || !this.#open) return this.#lastAnswer;
    const asked = this.#ask().then((found) => (this.#open = found === 'open' || found === 'snapshot'), ignore);
    // A stream that nobody reads would hold up the answer for ever.
    return settlesWithin(asked, STANDSTILL_AT_COMMIT_MS).then(() => this.#open);
  }

  /** Asks once for each new lock, and before any kind of statement, since that may itself begin a transaction. */
  admit(sql: string, host: DatabaseHost): Promise<void> | undefined {
    const keepsSnapshot = async (): Promise<boolean> => (await this.#ask()) === 'snapshot' && isRead(sql);
    return host.foreignRead({ snapshotAt: this.#clearAt, keepsSnapshot });
  }

  /** Call it after a write that should have committed by itself. */
  noteWrite(result: unknown, host: DatabaseHost): void {
    if (!this.status.seemsOpen(this.runner, result)) return;
    this.#open = true;
    host.foreignWrite(this);
  }

  /** Before the release. If it is open then, it has not ended in time for anyone. */
  isAbandoned(): Promise<boolean> | undefined {
    return (this.#lastAnswer = this.ending);
  }

  #ask(): Promise<SessionStatus> {
    const askedAt = performance.now();
    // Statements that wait for one answer keep their order.
    return (this.#asked ??= this.status
      .ask(this.runner)
      .then((found) => {
        if (found === 'autocommit' || found === 'manual') this.#clearAt = askedAt;
        return found;
      })
      .finally(() => (this.#asked = undefined)));
  }
}
