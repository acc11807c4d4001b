import type { KeyWithMode, LockedOptions, LockedTransactionalOptions, TransactionalOptions } from '../contracts/options';
import type { AsyncMethodDecorator } from './decorator-types';
import { databaseNameOf, invoke } from './invoke';
import { decoratorSpec, type Kind, type Request, type Spec } from './spec';
import { methodDecorator, methodLabel, type Method } from './wrap-method';

/** Refuses, at compile time too, an option that the type does not have. */
type Exact<Given, Known> = Given extends string | KeyWithMode | readonly unknown[] | ((...args: never[]) => unknown)
  ? unknown
  : Record<Exclude<keyof Given, keyof Known>, never>;

interface Wrapped {
  readonly spec: Spec;
  readonly method: Method;
}

const wrapped = new WeakMap<Method, Wrapped>();

function requestFor({ spec, method }: Wrapped, self: unknown, name: string, args: unknown[]): Request {
  return { spec, method: methodLabel(self, name), self, args, work: () => method.apply(self, args) };
}

/** A lock and a transaction on one method are one call, in whichever order they are written. */
function merge(outer: Spec, inner: Spec): Spec | undefined {
  const [lock, transaction] = outer.transactional ? [inner, outer] : [outer, inner];
  if (lock.transactional || !transaction.transactional || transaction.keys) return undefined;
  const { keys, lockTimeoutMs } = lock;
  const options = { ...transaction.options, ...lock.options };
  if (lockTimeoutMs) options.timeoutMs = Math.min(lockTimeoutMs, transaction.options.timeoutMs ?? Infinity);
  return { ...transaction, options, keys, lockTimeoutMs };
}

/** A further lock keeps its own options, and so stays a call of its own. */
function stack(outer: Spec, inner: Spec): Spec {
  return outer.transactional ? outer : { ...outer, stackedOn: inner.transactional ? inner : inner.stackedOn };
}

/** Whether the two have one database, in every call. */
function shareDatabase(outer: Spec, inner: Spec): boolean {
  const { database } = (outer.transactional ? inner : outer).options;
  return database === undefined || outer.options.database === inner.options.database;
}

/** The same for one call. A function that throws does so again when its own call is planned. */
function nameOneDatabase(outer: Request, inner: Spec): boolean {
  try {
    return databaseNameOf(outer) === databaseNameOf({ ...outer, spec: inner });
  } catch {
    return false;
  }
}

function decorator<Options>(owner: string, kind: Kind, [given, ...more]: unknown[]): AsyncMethodDecorator<Options> {
  // Applied with no parentheses, it would leave the method as it is.
  if (more.length > 0) throw new TypeError(`${owner} is called with one argument at most: write ${owner}(…).`);
  return specDecorator(owner, decoratorSpec(owner, kind, given));
}

export function specDecorator<Options>(owner: string, own: Spec): AsyncMethodDecorator<Options> {
  return methodDecorator(owner, (decorated, name) => {
    const inner = wrapped.get(decorated);
    const spec = inner && merge(own, inner.spec);
    const merged = spec && { spec, method: inner.method };
    const alwaysMerged = merged && shareDatabase(own, inner.spec);
    const usual = alwaysMerged ? merged : { spec: inner ? stack(own, inner.spec) : own, method: decorated };
    const wrapper = function (this: unknown, ...args: unknown[]): Promise<unknown> {
      const given = requestFor(usual, this, name, args);
      const mergesNow = merged && !alwaysMerged && nameOneDatabase(given, inner.spec);
      const request = mergesNow ? requestFor(merged, this, name, args) : given;
      return (request.spec.enter ?? invoke)(request);
    };
    wrapped.set(wrapper, usual);
    return wrapper;
  }) as AsyncMethodDecorator<Options>;
}

/** Takes the lock, runs the method in a transaction, and releases after the outermost COMMIT. */
export function LockedTransactional<Given extends LockedOptions['key'] | LockedTransactionalOptions>(
  ...args: [keyOrOptions: Given & Exact<Given, LockedTransactionalOptions>]
): AsyncMethodDecorator<Given> {
  return decorator('@LockedTransactional', 'both', args);
}

/** Runs the method under the lock. In a transaction, the lock lasts until that ends. */
export function Locked<Given extends LockedOptions['key'] | LockedOptions>(
  ...args: [keyOrOptions: Given & Exact<Given, LockedOptions>]
): AsyncMethodDecorator<Given> {
  return decorator('@Locked', 'lock', args);
}

/** Runs the method in the current transaction, or in a new one. */
export function Transactional<Given extends TransactionalOptions = object>(
  ...args: [options?: Given & Exact<Given, TransactionalOptions>]
): AsyncMethodDecorator<Given> {
  return decorator('@Transactional', 'transaction', args);
}
