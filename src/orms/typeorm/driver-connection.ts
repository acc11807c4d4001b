// The driver's own connection, which the user can get from `runner.connect()`.
import { AsyncResource } from 'node:async_hooks';
import { UNKNOWN_SQL } from '../../sql/statement-text';
import { isRecord } from '../../support/check-options';
import { start } from '../../support/promises';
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

/** How a transaction checks the statements of its driver's connection. They cannot wait, or streams would overtake them. */
export interface DriverGate {
  /** Throws to refuse it. `isHeard`: an error of the statement will come to `failed`. */
  admit(sql: string, isHeard: boolean): void;
  failed(error: unknown): void;
}

/** The same connection of pg or mysql2, but its statements are checked. */
export function behindGate(client: object, gate: DriverGate): object {
  const get = (target: object, name: string | symbol): unknown => {
    const value: unknown = Reflect.get(target, name);
    if (typeof value !== 'function' || !SENDING.includes(name as string)) return value;
    return (...args: unknown[]): unknown => {
      const { text, sql = text ?? UNKNOWN_SQL, submit, callback } = Object(args[0]) as Query;
      const statement = typeof args[0] === 'string' ? args[0] : sql;
      const send = name === 'prepare' ? preparing(gate, statement, value.bind(target)) : value.bind(target);
      return sendChecked(gate, statement, send, args, !(submit ?? callback ?? 'threadId' in client));
    };
  };
  return new Proxy(client, { get });
}

/** The statement that mysql2 hands to the callback has the real connection. */
function preparing(gate: DriverGate, sql: string, prepare: Method): Method {
  const gated = (prepared: { execute: Method }): unknown => {
    const execute: Method = (...args) => sendChecked(gate, sql, prepared.execute.bind(prepared), args, false);
    return Object.create(prepared, { execute: { value: execute } });
  };
  return (query, done) =>
    prepare(query, (error: unknown, prepared?: { execute: Method }) =>
      (done as Method | undefined)?.(error, prepared && gated(prepared)),
    );
}

/** A refusal comes in the way that the caller expects errors. A stream has none before it is sent. */
function sendChecked(gate: DriverGate, sql: string, send: Method, args: unknown[], givesPromise: boolean): unknown {
  const callback = args.at(-1);
  if (typeof callback !== 'function') {
    if (!givesPromise) return (gate.admit(sql, false), send(...args));
    const answer = (): Promise<unknown> =>
      (send(...args) as Promise<unknown>).catch((error: unknown) => (gate.failed(error), Promise.reject(error)));
    return start(() => (gate.admit(sql, true), answer()));
  }
  try {
    gate.admit(sql, true);
  } catch (error) {
    return process.nextTick(callback, error);
  }
  const answered = function (this: unknown, error: unknown, ...results: unknown[]): unknown {
    if (error) gate.failed(error);
    return callback.call(this, error, ...results);
  };
  return send(...args.slice(0, -1), AsyncResource.bind(answered));
}
