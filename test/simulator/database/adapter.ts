import type { Connection, Database, DatabaseHost, TransactionControl, TransactionLink } from 'locked-transactional';
import type { Rows } from '../programs/interpret';
import type { EngineCopy } from '../world/engine';
import type { World } from '../world/world';
import type { Pool } from './pool';
import { TABLE } from './results-sql';
import { SqlError, type Result, type RowStatement } from './server';
import type { Message } from './session';
import { DriverTimeout, SocketError, type Socket } from './socket';

/** What the first release's host lacks. */
interface LaterHost {
  autocommit?(statement: {
    writes(): boolean;
    reads(): boolean;
    mayLandAfter(error: unknown): boolean;
    unstoppable: boolean;
    send(admit: () => unknown): Promise<Result>;
    sendIn(link: TransactionLink): Promise<Result>;
  }): Promise<Result>;
}

/** `link.statement`, with the last argument that the first release ignores. */
type Gate = (...args: [() => Promise<Result>, () => Promise<Result>, () => boolean, () => boolean]) => Promise<Result>;

const CONFLICTS = ['40P01', '40001', '1213', '3058', '3101'];

const codeOf = (error: unknown): string | undefined => (error instanceof SqlError ? error.sqlCode : undefined);

/** A socket, from the pool and back to it. Its connections, of which the last is in charge, share the control. */
class Checkout {
  readonly control: TransactionControl;
  latest: SimulatedConnection | undefined;
  #released = false;
  #begun: SimulatedConnection | undefined;

  constructor(
    private readonly database: SimulatedDatabase,
    readonly socket: Socket,
  ) {
    const { dialect, results } = database.world.program;
    const run = dialect === 'postgres' ? (sql: string[]) => this.request(sql) : (sql: string[]) => this.#oneByOne(sql);
    const channel = {
      run,
      runAhead: (sql: string) => this.request([sql]),
      codeOf,
      sessionId: socket.session.id,
      get busyWith() {
        return socket.busy ? 'statement' : undefined;
      },
      askOutside: (sql: string, done: AbortSignal) =>
        sql.includes(TABLE) ? socket.writeOutside(sql, done) : socket.askOutside(sql, done),
      runOutside: socket.runOutside.bind(socket),
    };
    this.control = new database.engine.controls[dialect](channel, database.hints);
    const begin = this.control.begin.bind(this.control);
    this.control.begin = (request) => {
      // The pruner and the question about a COMMIT begin like this, and work for no call.
      const mayBeOwn = results && request.isolation === 'READ COMMITTED' && !request.guard;
      // A wait for a guard may take several attempts.
      if (this.#begun !== this.latest && !mayBeOwn) database.onBegin();
      this.#begun = this.latest;
      return begin(request);
    };
  }

  request(message: Message): Promise<Result> {
    if (!this.#released || this.socket.broken) return this.socket.request(message);
    this.#misuse(`was sent ${JSON.stringify(message)} after its release`);
    return Promise.reject(new SocketError('Connection terminated'));
  }

  release(connection: SimulatedConnection, dirty: boolean): void {
    if (this.#released) return this.#misuse('was released twice');
    if (this.latest && this.latest !== connection) this.#misuse('was released by a connection that has a successor');
    this.#released = true;
    this.database.pool.giveBack(this.socket, dirty);
  }

  async #oneByOne(statements: readonly string[]): Promise<Result> {
    let result: Result = { rows: [] };
    for (const sql of statements) {
      const next = await this.request([sql]);
      if (next.rows.length > 0 || next.affectedRows !== undefined) result = next;
    }
    return result;
  }

  #misuse(what: string): void {
    this.database.world.fail('misused connection', `db${this.socket.session.id} ${what}`);
  }
}

class SimulatedConnection implements Connection {
  readonly control: TransactionControl;

  constructor(readonly checkout: Checkout) {
    this.control = checkout.control;
  }

  bind(link: TransactionLink): void {
    this.checkout.latest = this;
    this.checkout.socket.onBroken = (cause) => link.broken(cause);
  }

  successor(): Promise<Connection> {
    return Promise.resolve((this.checkout.latest = new SimulatedConnection(this.checkout)));
  }

  interrupt(): Promise<void> {
    return this.checkout.socket.cancelStatement();
  }

  release(dirty: boolean): void {
    this.checkout.release(this, dirty);
  }
}

/** The ORM and its adapter, written against the exported interfaces alone. */
export class SimulatedDatabase implements Database {
  readonly resource = this;
  readonly hints = {};
  readonly rows = this.#rowsIn(undefined);
  #host!: DatabaseHost & LaterHost;

  constructor(
    readonly world: World,
    readonly engine: EngineCopy,
    readonly pool: Pool,
    readonly onBegin: () => void,
  ) {}

  get poolSize(): number {
    return this.world.program.poolSize;
  }

  usesGuard(): boolean {
    return true;
  }

  attach(host: DatabaseHost): () => void {
    this.#host = host as DatabaseHost & LaterHost;
    return () => {};
  }

  canBeginAtOnce(): boolean {
    return Boolean(this.world.program.headStarts) && this.pool.hasRoom;
  }

  async connect(): Promise<Connection> {
    return new SimulatedConnection(new Checkout(this, await this.pool.take()));
  }

  isConflict(error: unknown): boolean {
    return CONFLICTS.includes(codeOf(error) ?? '');
  }

  transaction(work: () => Promise<void>): Promise<void> {
    return this.#host.transact({}, () => work());
  }

  manager(): Rows {
    return this.#rowsIn(this.#host.current());
  }

  session(): number | undefined {
    return (this.#host.current()?.connection as SimulatedConnection | undefined)?.checkout.socket.session.id;
  }

  #rowsIn(link: TransactionLink | undefined): Rows {
    return {
      read: async (row, onSent) =>
        (await this.#send({ verb: 'read', row }, link, onSent)).rows[0].value as number | undefined,
      update: (row, value, onSent) => this.#send({ verb: 'update', row, value }, link, onSent),
      insert: (row, value, onSent) => this.#send({ verb: 'insert', row, value }, link, onSent),
    };
  }

  #send(statement: RowStatement, given: TransactionLink | undefined, onSent?: () => void): Promise<Result> {
    const host = this.#host;
    const writes = (): boolean => statement.verb !== 'read';
    const reads = (): boolean => statement.verb !== 'insert';
    const send = async (admit?: () => unknown): Promise<Result> => {
      const socket = await this.pool.take();
      try {
        await admit?.();
        onSent?.();
        return await socket.request(statement);
      } finally {
        this.pool.giveBack(socket, socket.busy);
      }
    };
    const sendIn = (link: TransactionLink): Promise<Result> => {
      const inside = (): Promise<Result> => {
        onSent?.();
        return (link.connection as SimulatedConnection).checkout.request(statement);
      };
      return (link.statement as Gate)(inside, outside, writes, reads);
    };
    const mayLandAfter = (error: unknown): boolean => writes() && error instanceof DriverTimeout;
    // Prisma's adapter sets it, and the others do not.
    const unstoppable = this.world.program.seed % 3 === 0;
    const outside = (): Promise<Result> =>
      host.autocommit?.({ writes, reads, mayLandAfter, unstoppable, send, sendIn }) ?? send();
    const link = given ?? host.current();
    return link ? sendIn(link) : outside();
  }
}
