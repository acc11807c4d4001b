// The driver's own connection, which the user can get from `runner.connect()`.
import { UNKNOWN_SQL } from '../../sql/statement-text';
import { isRecord } from '../../support/check-options';
import { clientOf, type Runner } from './runner';

type Method = (...args: unknown[]) => unknown;

type Query = { text?: string; sql?: string; submit?: unknown; callback?: unknown };

const SENDING = ['query', 'execute', 'prepare'];

/** Tells of its next statement. */
export function onNextUse(runner: Runner, listener: (query: unknown) => void): void {
  const client = clientOf<unknown>(runner);
  if (!isRecord(client)) return;
  const restores: (() => void)[] = [];
  for (const name of SENDING) {
    const send = client[name];
    if (typeof send !== 'function') continue;
    restores.unshift(
      Object.hasOwn(client, name) ? () => (client[name] = send) : () => Reflect.deleteProperty(client, name),
    );
    client[name] = (...args: unknown[]): unknown => {
      for (const restore of restores.splice(0)) restore();
      listener(args[0]);
      return send.apply(client, args);
    };
  }
}

/** How a transaction takes the statements of its driver's connection. */
export interface DriverGate {
  send(sql: string, send: () => Promise<unknown>): Promise<unknown>;
  /** For a stream, whose handle is needed at once. Throws to refuse it. */
  admit(sql: string): void;
}

/** The same connection of pg or mysql2, but its statements pass the gate. */
export function behindGate(client: object, gate: DriverGate): object {
  const get = (target: object, name: string | symbol): unknown => {
    const value: unknown = Reflect.get(target, name);
    if (typeof value !== 'function' || !SENDING.includes(name as string)) return value;
    return (...args: unknown[]): unknown => {
      const { text, sql = text ?? UNKNOWN_SQL, submit, callback } = Object(args[0]) as Query;
      const statement = typeof args[0] === 'string' ? args[0] : sql;
      if (submit ?? callback) return (gate.admit(statement), value.apply(target, args));
      const send = name === 'prepare' ? preparing(gate, statement, value.bind(target)) : value.bind(target);
      return sendThrough(gate, statement, send, args, 'threadId' in client);
    };
  };
  return new Proxy(client, { get });
}

/** The statement that mysql2 hands to the callback has the real connection. */
function preparing(gate: DriverGate, sql: string, prepare: Method): Method {
  const gated = (prepared: { execute: Method }): unknown => {
    const execute: Method = (...args) => sendThrough(gate, sql, prepared.execute.bind(prepared), args, true);
    return Object.create(prepared, { execute: { value: execute } });
  };
  return (query, done) =>
    prepare(query, (error: unknown, prepared?: { execute: Method }) =>
      (done as Method | undefined)?.(error, prepared && gated(prepared)),
    );
}

function sendThrough(gate: DriverGate, sql: string, send: Method, args: unknown[], isMysql: boolean): unknown {
  const callback = args.at(-1);
  const hasCallback = typeof callback === 'function';
  if (isMysql && !hasCallback) return (gate.admit(sql), send(...args));
  if (!hasCallback) return gate.send(sql, () => send(...args) as Promise<unknown>);
  const answered = (): Promise<unknown[]> =>
    new Promise((resolve, reject) => {
      send(...args.slice(0, -1), (error: unknown, ...results: unknown[]) => (error ? reject(error) : resolve(results)));
    });
  return void gate.send(sql, answered).then(
    (results) => process.nextTick(callback, null, ...(results as unknown[])),
    (error: unknown) => process.nextTick(callback, error),
  );
}
