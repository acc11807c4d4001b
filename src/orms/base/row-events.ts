import { AsyncResource } from 'node:async_hooks';
import type { EventEmitter } from 'node:events';
import type { DatabaseHost } from '../../contracts/host';

const ROWS = ['data', 'readable', 'row'];

/**
 * A driver emits rows in its socket's async context, where the listeners would have no key and no transaction. If the
 * reader is under a lock, they get its context. Other readers may rely on their statements not waiting for the stream.
 */
export function emitUnderReadersLock<T extends EventEmitter>(rows: T, host: () => DatabaseHost | undefined): T {
  const here = (): AsyncResource | undefined =>
    host()?.isUnderLock() ? new AsyncResource('locked-transactional:rows') : undefined;
  let reader = here();
  const { emit } = rows;
  rows.emit = (event, ...args: unknown[]) =>
    reader && event !== 'newListener'
      ? reader.runInAsyncScope(emit, rows, event, ...args)
      : emit.call(rows, event, ...args);
  // Until somebody takes the rows, the reader is whoever has listened last.
  return rows.on('newListener', (event: string) => {
    if (ROWS.includes(event) || ROWS.every((each) => rows.listenerCount(each) === 0)) reader = here();
  });
}
