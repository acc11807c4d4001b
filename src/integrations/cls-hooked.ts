import { createNamespace, getNamespace } from 'cls-hooked';
import type { ContextStorage } from '../engine/storage';
import { hasMethods } from '../support/check-options';
import { unwrap, type Outcome } from '../support/promises';
import { quote } from '../support/quote';

const OWN_NAME = 'locked-transactional';

/** The part of a cls-hooked namespace that is used. */
export interface ClsNamespace {
  get(key: string): unknown;
  set(key: string, value: unknown): unknown;
  runAndReturn<Result>(work: () => Result): Result;
}

const storages = new WeakMap<ClsNamespace, ContextStorage>();

/** Keeps the current call in a cls-hooked namespace, given as such or by name. By default it has one of its own. */
export function clsHookedStorage(namespace: ClsNamespace | string = OWN_NAME): ContextStorage {
  const cls: ClsNamespace =
    typeof namespace === 'string' ? (getNamespace(namespace) ?? createNamespace(namespace)) : namespace;
  if (!hasMethods(cls, 'get', 'set', 'runAndReturn')) {
    throw new TypeError(`clsHookedStorage takes a cls-hooked namespace or its name, not ${quote(namespace)}.`);
  }
  const storage = storages.get(cls) ?? {
    getStore: () => cls.get(OWN_NAME) ?? undefined,
    // runPromise leaks its context to other callers, and runAndReturn writes on errors that pass through it.
    run: <Result>(value: unknown, work: () => Result): Result =>
      unwrap(
        cls.runAndReturn((): Outcome<Result> => {
          cls.set(OWN_NAME, value);
          try {
            return { failed: false, value: work() };
          } catch (error) {
            return { failed: true, error };
          }
        }),
      ),
  };
  storages.set(cls, storage);
  return storage;
}
