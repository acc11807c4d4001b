import type { SideConnection } from '../port';
import { commandOptions } from './route';
import type { Client } from './types';

export function openSideConnection(original: Client, keyPrefix: string): SideConnection {
  // destroy() does not reach a socket that is still connecting.
  const abort = new AbortController();
  const client = original.duplicate({
    socket: { ...original.options?.socket, reconnectStrategy: false, socketTimeout: undefined, signal: abort.signal },
    // A cache may be shared with the original, and is cleared when a connection closes.
    clientSideCache: undefined,
    emitInvalidate: false,
    maintNotifications: 'disabled',
    pingInterval: undefined,
  });
  let connecting = true;
  const close = (): void => {
    if (abort.signal.aborted) return;
    connecting = false;
    try {
      client.destroy();
    } catch {
      // Version 5 throws if it has closed by itself.
    }
    abort.abort();
  };
  client.on('error', close);
  client.on('connect', () => (connecting = false));
  client.unref();
  const connected = client.connect();
  connected.catch(close);
  return {
    get connecting() {
      return connecting;
    },
    eval: (lua, key) => connected.then(() => client.sendCommand(['EVAL', lua, '1', keyPrefix + key], commandOptions())),
    subscribe: (channel, onMessage, onEnd) => {
      client.on('error', onEnd);
      return connected.then(() => client.subscribe(channel, (message) => onMessage(message)));
    },
    close,
  };
}
