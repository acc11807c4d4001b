import type { SimulatedProcess } from '../world/process';
import type { Loss } from '../world/world';
import { askAboutSessions, NOTES } from './activity';
import { MysqlSession } from './mysql';
import { PostgresSession } from './postgres';
import type { OutsideSession, Result, Server, SqlError } from './server';
import type { Client, Message, Session } from './session';

export class SocketError extends Error {
  override readonly name = 'SocketError';
  readonly code = 'ECONNRESET';
}

export class DriverTimeout extends Error {
  override readonly name = 'DriverTimeout';
  override readonly message = 'Query read timeout';
}

interface Request {
  message: Message;
  sentAt: number;
  resolve(result: Result): void;
  reject(error: unknown): void;
}

/** A driver's connection. It has one request under way, and queues the others. */
export class Socket implements Client {
  readonly session: Session;
  onBroken: ((cause: unknown) => void) | undefined;
  /** Whether the process knows that it has gone. */
  broken = false;
  readonly #requests: Request[] = [];
  readonly #latency: () => number;
  #lastArrival = 0;
  #lastReply = 0;
  #opened = 0;

  constructor(
    private readonly server: Server,
    private readonly process: SimulatedProcess,
    id: number,
  ) {
    const Dialect = server.world.program.dialect === 'postgres' ? PostgresSession : MysqlSession;
    this.session = new Dialect(server, id, process.index, this);
    this.#latency = server.world.latency(1000 + id);
  }

  get busy(): boolean {
    return this.#requests.length > 0;
  }

  request(message: Message): Promise<Result> {
    if (this.broken) return Promise.reject(new SocketError('Connection terminated'));
    return new Promise((resolve, reject) => {
      const request = { message, sentAt: this.process.now, resolve, reject };
      if (this.#requests.push(request) === 1) this.#sendFirst();
      this.#limit(request);
    });
  }

  /** It may miss its statement, or hit a later one. */
  cancelStatement(): Promise<void> {
    return this.#onAnotherConnection(() => this.session.cancelStatement());
  }

  /** The other session has the number 0. */
  askOutside(sql: string, done?: AbortSignal): Promise<Result & { sessionId: number }> {
    return this.#onAnotherConnection(() => {
      if (done?.aborted === false) done.addEventListener('abort', this.#openOutside(sql).end);
      return { rows: this.#describe(sql), sessionId: 0 };
    });
  }

  /** A statement about the table of results, which needs a whole session. */
  writeOutside(sql: string, done: AbortSignal): Promise<Result> {
    const other = new Socket(this.server, this.process, 100_000 * ++this.#opened + this.session.id);
    done.addEventListener('abort', () => other.destroy());
    return other.request([sql]);
  }

  /** A statement that sleeps, until its time is up or its session is ended. */
  runOutside(sql: string): Promise<void> {
    const { world } = this.server;
    const seconds = /^DO GET_LOCK\('[^']+', 0\), SLEEP\((\d+)\)$/.exec(sql.replace(NOTES, ''))?.[1];
    if (!seconds) world.fail('unknown SQL', sql);
    return new Promise((resolve) => {
      const answer = (): unknown => this.process.schedule(world.scheduler.now + this.#latency(), 'socket', resolve);
      void this.#onAnotherConnection(() =>
        world.scheduler.after(Number(seconds ?? 0) * 1000, this.#openOutside(sql, answer).end),
      );
    });
  }

  destroy(): void {
    const { now } = this.process;
    this.onBroken = undefined;
    this.#break(new SocketError('Connection terminated'));
    this.#toServer(() => this.session.close(now));
  }

  /** The server ends the session at once, and the process hears nothing for a while. */
  cut(silentMs: number): void {
    this.#lastReply = Math.max(this.#lastReply, this.process.world.scheduler.now + silentMs);
    this.session.end(undefined);
  }

  answer(outcome: Result | Error): void {
    this.#toProcess(() => {
      const request = this.#requests.shift();
      if (this.busy) this.#sendFirst();
      if (outcome instanceof Error) request?.reject(outcome);
      else request?.resolve(outcome);
    });
  }

  ended(error: SqlError | undefined, losses: Loss[]): void {
    this.#toProcess(() => {
      const { world, now, name } = this.process;
      for (const loss of losses) loss.knownAt = Math.min(loss.knownAt, now);
      if (!this.broken) world.log?.(name, `hears that db${this.session.id} has gone`);
      this.#break(error ?? new SocketError('Connection terminated unexpectedly'));
    });
  }

  #describe(sql: string): Result['rows'] {
    const { server, process } = this;
    server.world.log?.(process.name, `outside the pool: ${sql}`);
    if (sql.replace(NOTES, '') === 'SELECT pg_backend_pid() AS pid') return [{ pid: 0 }];
    return askAboutSessions(server, sql, 0) ?? server.world.fail('unknown SQL', sql) ?? [];
  }

  #openOutside(statement: string, onEnd?: () => void): OutsideSession {
    const { outside } = this.server;
    const session = { id: 0, statement, end: () => void (outside.delete(session) && onEnd?.()) };
    outside.add(session);
    return session;
  }

  #onAnotherConnection<T>(action: () => T): Promise<T> {
    const { scheduler } = this.process.world;
    return new Promise((resolve) => {
      scheduler.at(this.process.now + 2 * this.#latency(), () => {
        const answer = action();
        this.process.schedule(scheduler.now + this.#latency(), 'socket', () => resolve(answer));
      });
    });
  }

  #break(cause: Error): void {
    if (this.broken) return;
    this.broken = true;
    for (const request of this.#requests.splice(0)) request.reject(cause);
    this.onBroken?.(cause);
  }

  /** `pg` limits every request, and drops one that is still in its queue. `mysql2` limits only the user's. */
  #limit(request: Request): void {
    const { process, server } = this;
    const { driverTimeoutMs, dialect } = server.world.program;
    if (!driverTimeoutMs || (dialect === 'mysql' && !('verb' in request.message))) return;
    process.schedule(process.now + driverTimeoutMs, 'timer', () => {
      const place = this.#requests.indexOf(request);
      if (place < 0) return;
      server.world.trouble(`the driver of db${this.session.id} gives up on ${JSON.stringify(request.message)}`);
      if (place > 0) this.#requests.splice(place, 1);
      request.reject(new DriverTimeout());
    });
  }

  #sendFirst(): void {
    const { message, sentAt } = this.#requests[0];
    this.#delayMessage();
    if (!('verb' in message) && message.some((sql) => sql.startsWith('COMMIT'))) this.#delayCommit();
    this.#toServer(() => this.session.receive(message, sentAt));
  }

  #delayMessage(): void {
    const fault = this.server.faultAt('message');
    if (!fault || !('ms' in fault)) return;
    this.server.world.trouble(`${fault.kind} on db${this.session.id} by ${fault.ms} ms`);
    const until = this.process.now + fault.ms;
    if (fault.kind === 'delay answer') this.#lastReply = Math.max(this.#lastReply, until);
    else this.#lastArrival = Math.max(this.#lastArrival, until);
  }

  #delayCommit(): void {
    const fault = this.session.hasWritten ? this.server.faultAt('sending') : undefined;
    if (fault?.kind !== 'delay COMMIT' && fault?.kind !== 'stall COMMIT') return;
    this.server.world.trouble(`the COMMIT of db${this.session.id} is delayed by ${fault.ms} ms`);
    this.#lastArrival = Math.max(this.#lastArrival, this.process.now + fault.ms);
    if (fault.kind === 'stall COMMIT') this.session.stall();
    else if (fault.breaks) this.ended(undefined, []);
  }

  #toServer(action: () => void): void {
    this.#lastArrival = Math.max(this.#lastArrival, this.process.now + this.#latency());
    this.process.world.scheduler.at(this.#lastArrival, action);
  }

  #toProcess(action: () => void): void {
    this.#lastReply = Math.max(this.#lastReply, this.process.world.scheduler.now + this.#latency());
    this.process.schedule(this.#lastReply, 'socket', action);
  }
}
