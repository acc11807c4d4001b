// A session can be in a transaction that no SQL text has shown: one begun through the driver or a procedure, or left by
// the connection's last user. Under a lock, the server is asked.
import type { DatabaseHost, ForeignTransaction } from '../../contracts/host';
import { isUnanswered } from '../../sql/dialects';
import { endsTransaction, isCommit, isRead, isWrite, leavesOpen, undoesSavepoint } from '../../sql/statement-text';
import { ignore, settlesWithin } from '../../support/promises';
import { answeredWithRollback, leftInTransaction } from '../base/statements';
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

function hasTransaction(status: SessionStatus): boolean {
  return status === 'open' || status === 'snapshot';
}

/** The writes of locked calls that a session has not committed. */
class PendingWrites implements ForeignTransaction {
  /** The server does not tell the start, so they are judged by whether they are still pending when the call ends. */
  readonly startedAt = Infinity;
  open = true;
  /** By the server, whatever the user sends next. */
  undone = false;
  /** The driver has given up on a statement, whose error may have undone them. */
  inDoubt = false;
  /** For their COMMIT. */
  refusal: Error | undefined;
  /** A COMMIT or ROLLBACK that may still be waiting for its check. Never rejects. */
  lastEnding: Promise<unknown> | undefined;
  #lastAnswer: Promise<boolean> | undefined;

  constructor(private readonly ask: () => Promise<SessionStatus>) {}

  get ending(): Promise<boolean> | undefined {
    if (this.#lastAnswer || !this.open) return this.#lastAnswer;
    const ask = (): Promise<unknown> => this.ask().then((found) => (this.open &&= hasTransaction(found)), ignore);
    // A stream that nobody reads would hold up the answer for ever.
    const askInTime = (): unknown => this.open && settlesWithin(ask(), STANDSTILL_AT_COMMIT_MS);
    return Promise.resolve(this.lastEnding)
      .then(askInTime)
      .then(() => this.open);
  }

  forbidCommit(error: Error): void {
    this.refusal ??= error;
  }

  askOnceMore(): Promise<boolean> | undefined {
    return (this.#lastAnswer = this.ending);
  }
}

/** The session of the user's own runner, as its server tells it. */
export class OwnSession {
  #pending: PendingWrites | undefined;
  /** When the session last had no transaction. */
  #clearAt = -Infinity;
  #asked: Promise<SessionStatus> | undefined;

  constructor(
    private readonly runner: Runner,
    private readonly status: StatusReader,
  ) {}

  /** Asks once for each new lock, and before any kind of statement, since that may itself begin a transaction. */
  admit(sql: string, host: DatabaseHost): Promise<void> | undefined {
    const keepsSnapshot = async (): Promise<boolean> => (await this.#ask()) === 'snapshot' && isRead(sql);
    return host.foreignRead({ snapshotAt: this.#clearAt, keepsSnapshot });
  }

  /** For a write that is, or may be, part of a transaction. */
  noteWrite(host: DatabaseHost): void {
    if (!this.#pending?.open) this.#pending = new PendingWrites(() => this.#ask());
    host.foreignWrite(this.#pending);
  }

  /** For a statement that will come to `follow` once it has been checked. */
  expect(sql: string, answer: Promise<unknown>): void {
    if (this.#pending?.open && endsTransaction(sql)) this.#pending.lastEnding = answer.catch(ignore);
  }

  /** Sends any statement, and notices if it ends the transaction. */
  follow<T>(sql: string, send: () => Promise<T>): Promise<T> {
    const pending = this.#pending;
    if (!pending?.open) return send();
    if (endsTransaction(sql)) return this.#end(pending, isCommit(sql) && !undoesSavepoint(sql), send);
    // The user tries again.
    if (leavesOpen(sql)) Object.assign(pending, { undone: false, refusal: undefined });
    return send().catch((error: unknown) => {
      pending.undone ||= this.status.rollsBack?.(error) ?? false;
      pending.inDoubt ||= isUnanswered(error);
      throw error;
    });
  }

  /** Before the release. Writes that are pending then have not been committed in time for anyone. */
  isAbandoned(): Promise<boolean> | undefined {
    return this.#pending?.askOnceMore();
  }

  async #end<T>(pending: PendingWrites, commits: boolean, send: () => Promise<T>): Promise<T> {
    if (commits && pending.refusal && hasTransaction(await this.#ask())) throw pending.refusal;
    if (commits && pending.inDoubt) pending.undone ||= !hasTransaction(await this.#ask());
    const isInVain = commits && (pending.undone || (await this.status.isAborted?.(this.runner)));
    const result = await send();
    pending.open = false;
    if (isInVain) throw answeredWithRollback();
    return result;
  }

  #ask(): Promise<SessionStatus> {
    const askedAt = performance.now();
    // Statements that wait for one answer keep their order.
    return (this.#asked ??= this.status
      .ask(this.runner)
      .then((found) => {
        if (!hasTransaction(found)) this.#clearAt = askedAt;
        return found;
      })
      .finally(() => (this.#asked = undefined)));
  }
}
