import type { WaitBoard } from '../../contracts/lock-store';
import { waitsKey } from './layout';
import type { Link } from './link';
import { POST_NOTE } from './scripts/post-note';

export function waitBoard(link: Link, prefix: string): WaitBoard {
  const client = link.port.commands;
  const send = <T>(heldKey: string, command: (key: string) => Promise<T>): Promise<T> => {
    const key = waitsKey(prefix + heldKey);
    return link.send(key, () => command(key));
  };
  return {
    post: (heldKey, id, note) => send(heldKey, (key) => client.eval(POST_NOTE, 1, key, id, note)),
    remove: (heldKey, id) => send(heldKey, (key) => client.hdel(key, id)),
    read: (heldKey) => send(heldKey, (key) => client.hgetall(key)),
  };
}
