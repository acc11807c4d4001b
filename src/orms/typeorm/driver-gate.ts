// The checks on the driver's own connection, while that is in a transaction of the library.
import { AsyncResource } from 'node:async_hooks';
import { UNKNOWN_SQL } from '../../sql/statement-text';
import { deferred, ignore, start } from '../../support/promises';
import { SENDING } from './driver-connection';

type Method = (...args: unknown[]) => unknown;

type Prepared = Record<'execute' | 'close', Method>;

type Query = { text?: string; sql?: string; submit?: unknown; callback?: unknown };

export interface DriverGate {
  /** Throws to refuse a statement. `isHeard`: its error will come to `failed`. */
  admit(sql: string, isHeard: boolean): void;
  failed(error: unknown): void;
  /** Calls `send` once the transaction's earlier statements have been answered, unless it rejects first. */
  inTurn(send: () => Promise<void>): Promise<void>;
}

/** The same connection of pg or mysql2, but its statements are checked. */
export function behindGate(client: object, gate: DriverGate): object {
  const isMysql = 'threadId' in client;
  const sender = new Sender(gate, isMysql);
  const get = (target: object, name: string | symbol): unknown => {
    const value: unknown = Reflect.get(target, name);
    if (name === 'unprepare') sender.flush();
    if (typeof value !== 'function' || !SENDING.includes(name as string)) return value;
    return (...args: unknown[]): unknown => {
      const { text, sql = text ?? UNKNOWN_SQL, submit, callback } = Object(args[0]) as Query;
      const statement = typeof args[0] === 'string' ? args[0] : sql;
      const send = name === 'prepare' ? preparing(sender, statement, value.bind(target)) : value.bind(target);
      return sender.send(statement, send, args, !(submit ?? callback ?? isMysql));
    };
  };
  return new Proxy(client, { get });
}

/** The statement that mysql2 hands to the callback has the real connection. */
function preparing(sender: Sender, sql: string, prepare: Method): Method {
  const gated = (prepared: Prepared): unknown => {
    const execute: Method = (...args) => sender.send(sql, prepared.execute.bind(prepared), args, false);
    return Object.create(prepared, {
      execute: { value: execute },
      close: { value: () => (sender.flush(), prepared.close()) },
    });
  };
  return (query, done) =>
    prepare(query, (error: unknown, prepared?: Prepared) =>
      (done as Method | undefined)?.(error, prepared && gated(prepared)),
    );
}

class Sender {
  readonly #waiting = new Set<() => unknown>();

  constructor(
    private readonly gate: DriverGate,
    /** After InnoDB's own rollback, a statement in the driver's queue would commit by itself. */
    private readonly takesTurns: boolean,
  ) {}

  /** A refusal comes in the way that the caller expects errors. A stream has none before it is sent. */
  send(sql: string, send: Method, args: unknown[], givesPromise: boolean): unknown {
    const { gate } = this;
    const callback = args.at(-1);
    if (typeof callback === 'function') {
      // The caller may reuse its values before the statement has its turn.
      const given = args.slice(0, -1).map((each) => (this.takesTurns ? copyOf(each) : each));
      return this.#withCallback(sql, (answered) => send(...given, answered), callback as Method);
    }
    this.flush();
    if (!givesPromise) return (gate.admit(sql, false), send(...args));
    const answer = (): Promise<unknown> =>
      (send(...args) as Promise<unknown>).catch((error: unknown) => (gate.failed(error), Promise.reject(error)));
    return start(() => (gate.admit(sql, true), answer()));
  }

  /** Before what cannot wait and must not overtake, such as a stream. */
  flush(): void {
    for (const sendNow of this.#waiting) sendNow();
  }

  #withCallback(sql: string, send: (answered: Method) => unknown, callback: Method): unknown {
    const { gate } = this;
    const turn = deferred();
    let query: unknown;
    const answered = AsyncResource.bind(function (this: unknown, error: unknown, ...results: unknown[]): unknown {
      if (error) gate.failed(error);
      turn.resolve();
      return callback.call(this, error, ...results);
    });
    const sendNow = AsyncResource.bind((): Promise<void> => {
      try {
        if (this.#waiting.delete(sendNow)) query = (gate.admit(sql, true), send(answered));
      } catch (error) {
        turn.resolve();
        process.nextTick(callback, error);
      }
      return turn.promise;
    });
    this.#waiting.add(sendNow);
    // Whatever has kept it from its turn, `admit` refuses it too.
    (this.takesTurns ? gate.inTurn(sendNow).catch(sendNow) : sendNow()).catch(ignore);
    return query;
  }
}

/** Of arrays and plain objects, at any depth. */
function copyOf(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(copyOf);
  if (!value || Object.getPrototypeOf(value) !== Object.prototype) return value;
  return Object.fromEntries(Object.entries(value).map(([name, each]) => [name, copyOf(each)]));
}
