// The driver's own connection, which the user can get from `runner.connect()`. Its statements pass no gate.
import { hasMethods, isRecord } from '../../support/check-options';
import { clientOf, type Runner } from './runner';

const SENDING = ['query', 'execute', 'prepare'];

/** Tells of its next statement. */
export function onNextUse(runner: Runner, listener: () => void): void {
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
      listener();
      return send.apply(client, args);
    };
  }
}

/** The same connection of pg or mysql2, but `check` runs before each statement, and throws to refuse it. */
export function withCheck(client: object, check: () => void): object {
  const get = (target: object, name: string | symbol): unknown => {
    const value: unknown = Reflect.get(target, name);
    if (typeof value !== 'function' || !SENDING.includes(name as string)) return value;
    return (...args: unknown[]): unknown => {
      try {
        check();
      } catch (error) {
        return refuse(client, args, error);
      }
      return value.apply(target, args);
    };
  };
  return new Proxy(client, { get });
}

/** In the way that the caller expects errors. A stream has none before it is sent. */
function refuse(client: object, args: readonly unknown[], error: unknown): unknown {
  const callback = args.at(-1);
  if (typeof callback === 'function') return process.nextTick(callback, error);
  if ('threadId' in client || hasMethods(args[0], 'submit')) throw error;
  return Promise.reject(error);
}
