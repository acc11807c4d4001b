import type { ForeignTransaction, Snapshot } from '../../contracts/database';
import { keepsSnapshot, toIsolation } from '../../sql/postgres-settings';
import type { SqlResult } from '../../sql/sql-channel';
import { isCommit, isRead, isRollback, isWrite, leavesOpen } from '../../sql/statement-text';
import { Mutex } from '../../support/mutex';
import type { Hosts } from './hosts';

type Begun = { -readonly [Name in keyof (ForeignTransaction & Snapshot)]: (ForeignTransaction & Snapshot)[Name] };

/** A PostgreSQL connection that the user has taken, and on which they may begin transactions with SQL. */
export class OwnConnection {
  /** Keeps a statement from overtaking one that waits for its check. */
  readonly #turns = new Mutex();
  #begun: Begun | undefined;
  #abandoned = false;

  constructor(
    private readonly hosts: Hosts,
    private readonly ask: (sql: string) => Promise<unknown>,
  ) {}

  query<T>(sql: string, send: () => Promise<T>): Promise<T> {
    if (this.#turns.locked || this.hosts.last?.checksStatements()) return this.#turns.run(() => this.#check(sql, send));
    this.#noteStart(sql);
    return this.#send(sql, send);
  }

  /** The user gives it back. Returns whether it is unfit for the pool. */
  abandon(): boolean {
    const unfit = this.#begun !== undefined || this.#turns.locked;
    this.#abandoned = unfit;
    this.#end();
    return unfit;
  }

  async #check<T>(sql: string, send: () => Promise<T>): Promise<T> {
    const host = this.hosts.last;
    this.#noteStart(sql);
    if (!host || this.#abandoned || isRollback(sql)) return this.#send(sql, send);
    const begun = this.#begun;
    if (begun && isWrite(sql)) host.foreignWrite(begun);
    if (begun && isRead(sql)) await host.foreignRead(begun);
    return host.autocommit({
      writes: () => !isRead(sql) || isWrite(sql),
      reads: () => isRead(sql),
      commits: () => isCommit(sql),
      connected: () => true,
      send: (admit) => admit().then(() => this.#send(sql, send)),
    });
  }

  #noteStart(sql: string): void {
    if (this.#begun) this.#begun.snapshotAt = Math.min(this.#begun.snapshotAt, performance.now());
    else if (leavesOpen(sql)) {
      const startedAt = performance.now();
      const snapshotAt = isRead(sql) || isWrite(sql) ? startedAt : Infinity;
      this.#begun = { startedAt, snapshotAt, open: true, keepsSnapshot: () => this.#keepsSnapshot() };
    }
  }

  #send<T>(sql: string, send: () => Promise<T>): Promise<T> {
    if (this.#begun && leavesOpen(sql) === false) this.#end();
    return send();
  }

  #end(): void {
    if (this.#begun) this.#begun.open = false;
    this.#begun = undefined;
  }

  async #keepsSnapshot(): Promise<boolean> {
    const { rows } = (await this.ask('SHOW transaction_isolation')) as SqlResult;
    return keepsSnapshot(toIsolation(rows[0]?.transaction_isolation));
  }
}
