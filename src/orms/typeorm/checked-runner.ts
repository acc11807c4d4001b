import { LockLostError } from '../../errors';
import { fitsInTransaction, isCommit, isRollback, isWrite } from '../../sql/statement-text';
import { Mutex } from '../../support/mutex';
import { sendRefusably, type UsersConnection } from '../base/refusable-write';
import { effectsOf } from '../base/statements';
import type { Session, Source } from './driver';
import { BY_LIBRARY, hasPass, linkOf, runnerOf, withPass, type Runner } from './runner';
import { isTemporary } from './temporary-runners';

type Query = Parameters<Runner['query']>;
type State = { databaseConnection?: unknown; databaseConnectionPromise?: unknown };

/** On MySQL a BEGIN would give those locks up. */
const LOCKS_TABLES = /^\s*lock\s+tables?\b/i;

/** Under a lock, passes the statements of a runner that has no transaction of the library through the host. */
export class CheckedRunner implements UsersConnection {
  readonly #original: Pick<Runner, 'connect' | 'query'>;
  /** Keeps other statements out of the transaction of a write. */
  readonly #turns = new Mutex();
  #locksTables = false;

  constructor(
    private readonly runner: Runner,
    private readonly source: Source,
    /** Hears of each statement, and says whether it is part of a transaction. */
    private readonly watch: (sql: string) => boolean,
  ) {
    const { connect, query, stream, release } = runner;
    this.#original = { connect, query };
    Object.assign<Runner, Partial<Runner>>(runner, {
      query: (...args) => this.#query(args),
      connect: (by?: symbol) => this.#connect(by),
      stream: (...args) => {
        const send = (): ReturnType<Runner['stream']> => stream.apply(runner, args);
        return linkOf(runner) ? send() : (watch(args[0]), this.check(args[0], send));
      },
      release: () => (this.#turns.locked ? this.#turns.run(() => release.call(runner)) : release.call(runner)),
    });
  }

  /** With `sendOn`, the statement may move to another runner. */
  check<T>(sql: string, send: () => Promise<T>, sendOn?: (other: Runner) => Promise<T>): Promise<T> {
    const { runner, source } = this;
    const host = source.host();
    if (!host?.checksStatements() || isRollback(sql)) return send();
    return host.autocommit({
      ...effectsOf(sql),
      connected: () => this.#isConnected,
      mayLandAfter: (error) => isCommit(sql) && this.isUnanswered(error),
      send: async (admit) => {
        if (!runner.isReleased) await this.#original.connect.call(runner);
        await admit();
        return send();
      },
      sendIn: sendOn && fitsInTransaction(sql) ? (link) => sendOn(runnerOf(link)) : undefined,
    });
  }

  run(...args: Query): Promise<unknown> {
    return this.#original.query.apply(this.runner, args);
  }

  isUnanswered(error: unknown): boolean {
    const control = error instanceof LockLostError ? undefined : this.#session?.control;
    if (!control) return false;
    return ['disconnected', 'other'].includes(control.classify(error)) || control.provesRollback?.(error) === false;
  }

  close(): void {
    this.#session?.destroy?.();
  }

  /** Or on its way to being so. */
  get #isConnected(): boolean {
    const { databaseConnection, databaseConnectionPromise } = this.runner as State;
    return this.runner.isReleased || Boolean(databaseConnection ?? databaseConnectionPromise);
  }

  get #isOnServer(): boolean {
    const { hasGuard, singleConnection } = this.source.driver;
    return hasGuard && !singleConnection;
  }

  get #session(): Session | undefined {
    const { runner, source } = this;
    return this.#isOnServer && (runner as State).databaseConnection ? source.driver.open(runner, undefined) : undefined;
  }

  #query(args: Query): Promise<unknown> {
    const { runner, source } = this;
    if (linkOf(runner)) return this.run(...args);
    const mayNeedCommit = (): boolean =>
      !isTemporary(runner) && !runner.isTransactionActive && this.#isOnServer && Boolean(source.host()?.isUnderLock());
    // A subscriber's statement is part of the one that has the turn.
    const takesTurn = this.#turns.locked ? !hasPass(runner) : mayNeedCommit();
    if (!takesTurn) return this.#send(args, false);
    return this.#turns.run(() => withPass(runner, () => this.#send(args, mayNeedCommit())));
  }

  #send(args: Query, mayNeedCommit: boolean): Promise<unknown> {
    const [sql] = args;
    const send = (): Promise<unknown> => this.run(...args);
    this.#locksTables ||= LOCKS_TABLES.test(sql);
    if (this.watch(sql)) return this.check(sql, send);
    if (isTemporary(this.runner)) return this.check(sql, send, (other) => other.query(...args));
    const needsCommit = mayNeedCommit && !this.#locksTables && isWrite(sql) && fitsInTransaction(sql);
    return needsCommit && !this.runner.isReleased ? sendRefusably(this, sql, send) : this.check(sql, send);
  }

  #connect(by: symbol | undefined): Promise<unknown> {
    const { runner, source } = this;
    const connect = (): Promise<unknown> => this.#original.connect.call(runner);
    const isSpared = by === BY_LIBRARY || this.#isConnected || isTemporary(runner);
    return (isSpared ? undefined : source.host()?.awaitSpareConnection?.())?.then(connect) ?? connect();
  }
}
