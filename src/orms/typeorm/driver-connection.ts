// The driver's own connection, which the user can get from `runner.connect()`.
import { UNKNOWN_SQL } from '../../sql/statement-text';
import { isRecord } from '../../support/check-options';
import { clientOf, type Runner } from './runner';

type Method = (...args: unknown[]) => unknown;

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
  /** For a stream or a prepared statement, whose handle is needed at once. Throws to refuse it. */
  admit(sql: string): void;
}

/** The same connection of pg or mysql2, but its statements pass the gate. */
export function behindGate(client: object, gate: DriverGate): object {
  const get = (target: object, name: string | symbol): unknown => {
    const value: unknown = Reflect.get(target, name);
    if (typeof value !== 'function' || !SENDING.includes(name as string)) return value;
    return (...args: unknown[]): unknown => sendThrough(gate, value.bind(target), args, 'threadId' in client);
  };
  return new Proxy(client, { get });
}

function sendThrough(gate: DriverGate, send: Method, args: unknown[], isMysql: boolean): unknown {
  const query = Object(args[0]) as { text?: string; sql?: string; submit?: unknown; callback?: unknown };
  const sql = typeof args[0] === 'string' ? args[0] : (query.text ?? query.sql ?? UNKNOWN_SQL);
  const callback = args.at(-1);
  const hasCallback = typeof callback === 'function';
  if (query.submit ?? query.callback ?? (isMysql && !hasCallback)) return (gate.admit(sql), send(...args));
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
