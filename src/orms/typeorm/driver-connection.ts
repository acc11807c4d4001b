// The driver's own connection, which the user can get from `runner.connect()`.
import { isSendingOwn } from '../../sql/own-statements';
import { isRecord } from '../../support/check-options';
import { clientOf, linkOf, type Runner } from './runner';

export const SENDING = ['query', 'execute', 'prepare'];

/** Tells of its next statement. While a call has joined the runner's transaction, the library's own do not count. */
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
      if (isSendingOwn() && linkOf(runner)) return send.apply(client, args);
      for (const restore of restores.splice(0)) restore();
      listener(args[0]);
      return send.apply(client, args);
    };
  }
}
