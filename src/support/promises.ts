import { Timer } from './clock';

export function ignore(): void {}

export function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as PromiseLike<unknown> | null | undefined)?.then === 'function';
}

export interface Deferred<T> {
  readonly promise: Promise<T>;
  resolve(value: T): void;
  reject(reason: unknown): void;
}

export function deferred<T = void>(): Deferred<T> {
  let resolve!: (value: T) => void;
  let reject!: (reason: unknown) => void;
  const promise = new Promise<T>((onValue, onError) => {
    resolve = onValue;
    reject = onError;
  });
  return { promise, resolve, reject };
}

/** Turns a throw into a rejection, without the extra promises of an async function. */
export function start<T>(work: () => PromiseLike<T>): Promise<T> {
  try {
    return Promise.resolve(work());
  } catch (error) {
    return Promise.reject(error);
  }
}

/** Whether the promise settles, either way, within the time. `onFailed` hears of a rejection whenever it comes. */
export function settlesWithin(
  promise: Promise<unknown>,
  ms: number,
  onFailed?: (error: unknown) => void,
): Promise<boolean> {
  return new Promise((resolve) => {
    const timer = new Timer(ms, () => resolve(false));
    const settled = (): void => {
      timer.clear();
      resolve(true);
    };
    promise.then(settled, onFailed ? (error: unknown) => (onFailed(error), settled()) : settled);
  });
}

/** How a piece of work ended, as a value. Anything can be thrown, `undefined` included. */
export type Outcome<T> = { failed: false; value: T } | { failed: true; error: unknown };

export function unwrap<T>(outcome: Outcome<T>): T {
  if (outcome.failed) throw outcome.error;
  return outcome.value;
}

export function failure(error: unknown): Outcome<never> {
  return { failed: true, error };
}

/** A promise only if there is something to wait for, which spares the common call an `await`. */
export type Wait = Promise<unknown> | undefined;

export function both(first: Wait, second: Wait): Wait {
  return first && second ? Promise.all([first, second]) : (first ?? second);
}
