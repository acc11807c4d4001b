import type { DatabaseHost, ForeignTransaction, Snapshot } from '../../contracts/host';
import { CommitUnknownError, LockLostError, PropagationError } from '../../errors';
import { isUnanswered } from '../../sql/dialects';
import { isFatal, provesRollback } from '../../sql/postgres-errors';
import { askIfKeepsSnapshot } from '../../sql/postgres-settings';
import { NOTHING } from '../../sql/postgres-sql';
import type { SqlResult } from '../../sql/sql-channel';
import {
  endsTransaction,
  fitsInTransaction,
  isCommit,
  isRead,
  isRollback,
  isWrite,
  isWriteOrDdl,
  leavesOpen,
  locksRows,
  takesSnapshot,
} from '../../sql/statement-text';
import { Mutex } from '../../support/mutex';
import { ignore } from '../../support/promises';
import type { Hosts } from './hosts';
import { RunningStatement, type Stoppable } from './running-statement';
import { answeredWithRollback, effectsOf } from './statements';

type Begun = { -readonly [Name in keyof (ForeignTransaction & Snapshot)]: (ForeignTransaction & Snapshot)[Name] } & {
  /** Under a lock. */
  wrote: boolean;
  /** Why it may only roll back, if that is so. */
  refusal: (() => Error | undefined) | undefined;
};

interface OwnClient extends Pick<Stoppable, 'session' | 'close'> {
  /** Whether the driver is still running something, such as a cursor. */
  isBusy(): boolean;
}

const NO_ANSWER =
  'The COMMIT of this write got no answer, so it may or may not be stored. Read it back under the same key.';

/** A PostgreSQL connection that the user has taken, and on which they may begin transactions with SQL. */
export class OwnConnection {
  /** Keeps a statement from overtaking one that waits for its check. */
  readonly #turns = new Mutex();
  #begun: Begun | undefined;
  /** After a refusal, the user's clean-up may not have reached the session, or a cancellation may be on its way. */
  #unfit = false;

  constructor(
    private readonly hosts: Hosts,
    private readonly run: (sql: string) => Promise<unknown>,
    private readonly client: OwnClient,
    /** Whether its last user has left it in a transaction, which a BEGIN would not replace. */
    isLeftOpen: boolean,
  ) {
    if (isLeftOpen) this.#begin(-Infinity, -Infinity);
  }

  /** `endOfStream` is for a `send` that resolves before the statement has ended. */
  query<T>(sql: string, send: () => Promise<T>, endOfStream?: () => Promise<unknown>): Promise<T> {
    const host = this.hosts.last;
    const refusal = this.#refusalInTransaction(sql) ?? (host && refusalOf(sql, host));
    if (refusal) return Promise.reject(refusal);
    const begun = this.#begun;
    const answer = this.#sendInTurn(sql, send, endOfStream);
    if (begun?.wrote && endsTransaction(sql)) begun.ending = answer.catch(ignore);
    return answer;
  }

  #sendInTurn<T>(sql: string, send: () => Promise<T>, endOfStream?: () => Promise<unknown>): Promise<T> {
    const host = this.hosts.last;
    if (!this.#turns.locked && !host?.checksStatements()) return (this.#noteStart(sql), this.#send(sql, send));
    return this.#turns.run(() => {
      let sent = false;
      const sendNow = (): Promise<T> => ((sent = true), send());
      const needsCommit = !this.#begun && !endOfStream && host?.isUnderLock() && isWrite(sql) && fitsInTransaction(sql);
      const answer =
        host && needsCommit ? this.#inOwnTransaction(host, sql, sendNow) : this.#check(sql, sendNow, endOfStream);
      return answer.finally(() => (this.#unfit ||= !sent));
    });
  }

  /** The user gives it back. Statements that wait for their check go first, unless it is to be destroyed. */
  release(destroy: boolean, giveBack: (unfit: boolean) => void): void {
    const release = (): void => {
      // The connection's next user would commit what is left open, or be hit by a cancellation.
      const unfit = destroy || this.#unfit || this.#begun !== undefined;
      // A transaction that is forgotten, and not destroyed, has not ended in time for the calls that wrote in it.
      if (destroy && this.#begun) this.#begun.open = false;
      this.#begun = undefined;
      giveBack(unfit);
    };
    if (this.#turns.locked && !destroy) void this.#turns.drained().then(release).catch(ignore);
    else release();
  }

  /** A write may go on until its lock has gone, or after the driver has given up on it. Its COMMIT can be refused. */
  #inOwnTransaction<T>(host: DatabaseHost, sql: string, send: () => Promise<T>): Promise<T> {
    const commit = this.#running('COMMIT', false);
    const sendAndCommit = async (admit: () => Promise<void>): Promise<T> => {
      await admit();
      let result: T;
      try {
        await this.run('BEGIN');
        result = await send();
        await admit();
      } catch (error) {
        await this.run('ROLLBACK').catch(() => this.client.close());
        throw error;
      }
      await commit.follow(this.run('COMMIT')).catch((cause: unknown) => {
        throw isInDoubt(cause) ? new CommitUnknownError(NO_ANSWER, { cause }) : cause;
      });
      return result;
    };
    return host.autocommit({
      ...effectsOf(sql),
      commits: () => true,
      mayLandAfter: (error) => error instanceof CommitUnknownError,
      connected: () => true,
      session: commit.session,
      isRunning: commit.isRunning,
      send: sendAndCommit,
    });
  }

  async #check<T>(sql: string, send: () => Promise<T>, endOfStream?: () => Promise<unknown>): Promise<T> {
    const host = this.hosts.last;
    this.#noteStart(sql);
    if (!host || isRollback(sql)) return this.#send(sql, send);
    const begun = this.#begun;
    if (begun && host.isUnderLock() && isWriteOrDdl(sql)) {
      host.foreignWrite(begun);
      begun.wrote = true;
    }
    if (begun && isRead(sql)) await host.foreignRead(begun, begun);
    const running = this.#running(sql, !begun || leavesOpen(sql) === false);
    const { cancellation } = running;
    const stores = host.isUnderLock() && (cancellation !== undefined || isCommit(sql));
    return host.autocommit({
      ...effectsOf(sql),
      mayLandAfter: (error) => (isCommit(sql) && isInDoubt(error)) || running.unanswered,
      connected: () => true,
      session: running.session,
      isRunning: running.isRunning,
      cancellation,
      send: async (admit) => {
        await admit();
        // The check would be old by the time that it left the driver's queue, where no cancellation reaches it.
        if (stores && this.client.isBusy()) await this.run(NOTHING).then(admit);
        return running.follow(this.#send(sql, send), endOfStream);
      },
    });
  }

  #running(sql: string, commitsItself: boolean): RunningStatement {
    return new RunningStatement(sql, { ...this.client, markUnfit: () => (this.#unfit = true) }, commitsItself);
  }

  #noteStart(sql: string): void {
    if (this.#begun) this.#begun.snapshotAt = Math.min(this.#begun.snapshotAt, performance.now());
    else if (leavesOpen(sql)) this.#begin(performance.now(), takesSnapshot(sql) ? performance.now() : Infinity);
  }

  #begin(startedAt: number, snapshotAt: number): void {
    const begun: Begun = {
      startedAt,
      snapshotAt,
      open: true,
      wrote: false,
      refusal: this.hosts.last?.watchKeys?.(),
      forbidCommit: (error) => (begun.refusal = () => error),
      keepsSnapshot: () => this.#keepsSnapshot(),
    };
    this.#begun = begun;
  }

  #refusalInTransaction(sql: string): Error | undefined {
    const refusal = this.#begun?.refusal?.();
    return refusal && !isRollback(sql) ? refusal : undefined;
  }

  #send<T>(sql: string, send: () => Promise<T>): Promise<T> {
    // The call may have failed while the statement waited for its turn.
    const refusal = this.#refusalInTransaction(sql);
    if (refusal) return Promise.reject(refusal);
    const begun = this.#begun;
    if (!begun || !endsTransaction(sql)) return send();
    // SQL that goes on to write in its next transaction is not told apart from SQL that leaves the first one open.
    const goesOn = leavesOpen(sql) !== false;
    if (goesOn && isWriteOrDdl(sql)) return send();
    this.#begun = undefined;
    if (goesOn) this.#begin(performance.now(), performance.now());
    const answer = send().finally(() => (begun.open = false));
    // An ending that timed out in the driver's queue was never sent.
    answer.catch((error: unknown) => (this.#unfit ||= isUnanswered(error)));
    if (!begun.wrote || !isCommit(sql)) return answer;
    return answer.then((result) => {
      const tags = ([result].flat() as Partial<SqlResult>[]).map((each) => each?.command);
      return tags.includes('ROLLBACK') && !tags.includes('COMMIT') ? Promise.reject(answeredWithRollback()) : result;
    });
  }

  #keepsSnapshot(): Promise<boolean> {
    return askIfKeepsSnapshot(async (sql) => ((await this.run(sql)) as SqlResult).rows);
  }
}

/** In a transaction it would escape, and beneath a suspended one it could wait for ever for that one's rows. */
function refusalOf(sql: string, host: DatabaseHost): PropagationError | undefined {
  const inside = host.current() !== undefined;
  if (!inside && !host.isInsideTransaction()) return undefined;
  const onlyReads = fitsInTransaction(sql) && !isWrite(sql) && !locksRows(sql);
  if (isRollback(sql) || (!inside && onlyReads)) return undefined;
  return new PropagationError(
    `This statement uses a client of its own, ${inside ? 'and would not be part of the current' : 'and could wait for a suspended'} ` +
      'transaction. Send it through the pool or the ORM instance; or, if it should stand alone, run it in detach().',
  );
}

function isInDoubt(error: unknown): boolean {
  const { code, severity } = Object(error) as { code?: string; severity?: string };
  return !(error instanceof LockLostError) && (isFatal(error) || !provesRollback(severity && code, false));
}
