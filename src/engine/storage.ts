import { AsyncLocalStorage } from 'node:async_hooks';

/** Carries a value along a chain of asynchronous calls. An `AsyncLocalStorage` is one. */
export interface ContextStorage {
  run<Result>(value: unknown, work: () => Result): Result;
  getStore(): unknown;
}

export const defaultStorage: ContextStorage = new AsyncLocalStorage<unknown>();

let inUse = defaultStorage;
/** Still read, since a call that began before a change of storage must not slip out of its transaction. */
let former: ContextStorage[] = [];

export function useStorage(storage: ContextStorage): void {
  if (storage === inUse) return;
  former = [inUse, ...former.filter((each) => each !== storage)];
  inUse = storage;
}

export function storedValue(): unknown {
  let value = inUse.getStore();
  for (let index = 0; value === undefined && index < former.length; index += 1) value = former[index]?.getStore();
  return value;
}

export function runWithValue<Result>(value: unknown, work: () => Result): Result {
  return inUse.run(value, work);
}

/** Runs `work` outside any context. */
export function detach<T>(work: () => T): T {
  // Not undefined, which would send the search on to a former storage.
  return inUse.run(false, work);
}

/**
 * Like `runWithValue`, for the rest of an async function that has just resumed. Ask for it before that function awaits.
 * Only Node's own storage can do it.
 */
export function entering(): ((value: unknown) => void) | undefined {
  if (!(inUse instanceof AsyncLocalStorage)) return undefined;
  // Before its first use, Node 20 and 22 follow no promise, and would leave the value to all code that resumes.
  inUse.run(false, () => undefined);
  return inUse.enterWith.bind(inUse);
}
