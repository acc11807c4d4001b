import type { TransactionControl } from '../../contracts/control';
import { askingOutside } from '../../sql/ask';
import type { Begun, Dialect } from '../../sql/dialects';
import type { OutsideResult, SqlChannel, SqlResult } from '../../sql/sql-channel';
import { ignore, type Wait } from '../../support/promises';
import type { ErrorEmitter, SqlDriver, SqlPool } from './driver';

/** What only the drivers that come with the library need. */
export interface BuiltInDriver<Client> extends SqlDriver<Client> {
  /** Returns a promise if the statements must wait for a check, which may refuse them. */
  before?(client: Client, statements: readonly string[]): Wait;
  /** See `SqlChannel.runAhead`. */
  runAhead?(client: Client, statement: string): Promise<SqlResult> | undefined;
  busyWith?(client: Client): SqlChannel['busyWith'];
  /** See `SqlChannel.runOutside`, where `askOutside` may fall back on the pool. */
  runOutside?(client: Client, sql: string): Promise<unknown>;
}

/** What only the pools that come with the library have. */
export interface BuiltInPool<Client> extends SqlPool<Client> {
  hasIdleConnection?(): boolean;
  /** Whether the connection's last user has left it in a transaction. */
  isLeftOpen?(client: Client): Promise<boolean>;
}

/** Gives the library's own statements the ORM's log entries and error class. */
export type Around = (statements: readonly string[], send: () => Promise<SqlResult>) => Promise<SqlResult>;

export function isConflict(dialect: Dialect, driver: Pick<SqlDriver<never>, 'codeOf'>, error: unknown): boolean {
  return dialect.isConflict((driver.codeOf ?? dialect.codeOf)(error));
}

/** One connection of a driver, with the dialect's control of its transactions. */
export class DriverSession<Client, Control extends TransactionControl = TransactionControl> implements SqlChannel {
  readonly codeOf: SqlChannel['codeOf'];
  readonly control: Control;

  constructor(
    private readonly dialect: Dialect<Control>,
    private readonly driver: BuiltInDriver<Client>,
    readonly client: Client,
    private readonly around?: Around,
    begun?: Begun,
  ) {
    this.codeOf = driver.codeOf ?? dialect.codeOf;
    this.control = dialect.control(this, begun);
  }

  get sessionId(): number {
    return this.driver.sessionId(this.client);
  }

  get busyWith(): SqlChannel['busyWith'] {
    return this.driver.busyWith?.(this.client);
  }

  run(statements: readonly string[]): Promise<SqlResult> {
    return this.driver.before?.(this.client, statements)?.then(() => this.send(statements)) ?? this.send(statements);
  }

  runAhead(statement: string): Promise<SqlResult> | undefined {
    const answer = this.driver.runAhead?.(this.client, statement);
    return answer && this.around ? this.around([statement], () => answer) : answer;
  }

  askOutside(sql: string, done: AbortSignal): Promise<OutsideResult | undefined> {
    return this.driver.askOutside(this.client, sql, done);
  }

  runOutside(sql: string): Promise<unknown> {
    if (this.driver.runOutside) return this.driver.runOutside(this.client, sql);
    const done = new AbortController();
    return this.askOutside(sql, done.signal).finally(() => done.abort());
  }

  async interrupt(): Promise<void> {
    await (this.driver.cancel?.(this.client) ?? askingOutside(this)(this.dialect.cancel(this.sessionId)));
  }

  private send(statements: readonly string[]): Promise<SqlResult> {
    const { around, driver, client } = this;
    return around ? around(statements, () => driver.run(client, statements)) : driver.run(client, statements);
  }
}

/** Reports a connection that breaks. Returns the function that stops. A destroyed one may still emit an error. */
export function watchErrors(events: ErrorEmitter, onBroken: (cause: unknown) => void): (destroyed: boolean) => void {
  events.prependListener('error', onBroken);
  return (destroyed) => {
    events.removeListener('error', onBroken);
    if (destroyed) events.prependListener('error', ignore);
  };
}
