import type { LockedTransactionalOptions } from '../contracts/options';
import { STANDARD_RULES, type KeySet, type NestingRules } from '../engine/plan';
import { InvalidKeyError } from '../errors';
import { checkOptions, isRecord } from '../support/check-options';
import { quote } from '../support/quote';
import { WrappedKey } from './key-modes';
import { compileTemplate } from './key-template';
import { listKeys, toKey, toKeys } from './keys';
import { RULES } from './option-rules';

export type Kind = keyof typeof RULES;
export type KeyFinder = (self: unknown, args: readonly unknown[], method: string) => KeySet;
type IdempotencyKeyFinder = (...call: Parameters<KeyFinder>) => string | undefined;

/** What a decorator or function asks for, checked once. */
export interface Spec {
  readonly options: Partial<LockedTransactionalOptions>;
  /** Absent if it takes no lock. */
  readonly keys: KeyFinder | undefined;
  readonly idempotencyKey?: IdempotencyKeyFinder | undefined;
  readonly transactional: boolean;
  readonly rules: NestingRules;
  /** The `timeoutMs` that was given to a lock alone. */
  readonly lockTimeoutMs?: number | undefined;
  /** For a lock that is a call of its own: the transaction of the same method. */
  readonly stackedOn?: Spec | undefined;
  /** Stands in for `invoke`, and calls it. */
  readonly enter?: (request: Request) => Promise<unknown>;
}

/** A call, before anything has been worked out. */
export interface Request {
  readonly spec: Spec;
  readonly method: string;
  readonly self: unknown;
  readonly args: readonly unknown[];
  readonly work: () => unknown;
}

/** The options of a call that gives nothing but its key. */
export const NO_OPTIONS: Spec['options'] = Object.freeze({});

export function decoratorSpec(owner: string, kind: Kind, given: unknown): Spec {
  const options = toOptions(owner, kind, given);
  const keys = kind === 'transaction' ? undefined : decoratorKeys(keyIn(given, options), owner);
  return specOf(kind, options, keys, idempotencyKeyFinder(options.idempotencyKey, owner));
}

export function functionSpec(owner: string, kind: Kind, given: unknown): Spec {
  const options = toOptions(owner, kind, given);
  const keys: KeyFinder = (_self, _args, method) => toKeys(keyIn(given, options), 'literal', method);
  return specOf(kind, options, kind === 'transaction' ? undefined : keys, idempotencyKeyFinder(options.idempotencyKey));
}

/** An option that may be given as a function of the call's arguments. */
export function valueOf(option: unknown, { self, args }: Request): unknown {
  return typeof option === 'function' ? option.apply(self, args) : option;
}

function specOf(kind: Kind, options: Spec['options'], keys: Spec['keys'], idempotencyKey: Spec['idempotencyKey']): Spec {
  const lockTimeoutMs = kind === 'lock' ? options.timeoutMs : undefined;
  return { options, keys, idempotencyKey, transactional: kind !== 'lock', rules: STANDARD_RULES, lockTimeoutMs };
}

function keyIn(given: unknown, options: Spec['options']): unknown {
  return options === NO_OPTIONS ? given : options.key;
}

function toOptions(owner: string, kind: Kind, given: unknown): Spec['options'] {
  if (kind === 'transaction' ? given === undefined : !isRecord(given) || given instanceof WrappedKey) return NO_OPTIONS;
  const options = checkOptions<Spec['options']>(owner, given, RULES[kind]);
  if (options.batch && options.fair) {
    throw new TypeError(`${owner}: batch lets a process's calls go together, and fair forbids that. Choose one.`);
  }
  return options;
}

function decoratorKeys(key: unknown, owner: string): KeyFinder {
  if (typeof key === 'function') {
    return (self, args, method) => toKeys(callKeyFunction(key, self, args, method, 'key'), 'function', method);
  }
  const templates = listKeys(key);
  const fillers = (templates.length > 0 ? templates : [[]]).map((template) => compileEntry(template, owner));
  return (_self, args, method) =>
    toKeys(
      fillers.map((fill) => fill(args, method)),
      'template',
      method,
    );
}

function compileEntry(entry: unknown, owner: string): (args: readonly unknown[], method: string) => unknown {
  if (!(entry instanceof WrappedKey)) return compileTemplate(entry, owner);
  const fill = compileTemplate(entry.key, owner);
  return (args, method) => new WrappedKey(fill(args, method), entry.mode, entry.limit);
}

/** A string is a template in the decorator `owner`, and literal if there is none. */
function idempotencyKeyFinder(key: unknown, owner?: string): IdempotencyKeyFinder | undefined {
  const what = 'idempotencyKey';
  if (key === undefined) return undefined;
  if (typeof key === 'function') {
    return (self, args, method) => {
      const value = callKeyFunction(key, self, args, method, what);
      return value === undefined ? undefined : toKey(value, 'function', method, what);
    };
  }
  if (owner === undefined) return (_self, _args, method) => toKey(key, 'literal', method, what);
  if (typeof key !== 'string' || key === '') {
    throw new InvalidKeyError(`${owner}: ${what} must be one template such as 'payment:{0}', or a function, not ${quote(key)}.`);
  }
  const fill = compileTemplate(key, owner);
  return (_self, args, method) => toKey(fill(args, method), 'template', method, what);
}

function callKeyFunction(key: unknown, self: unknown, args: readonly unknown[], method: string, what: string): unknown {
  try {
    return Reflect.apply(key as () => unknown, self, args);
  } catch (cause) {
    const reason = cause instanceof Error ? `: ${cause.message}` : '';
    throw new InvalidKeyError(`The ${what} function of ${method} threw${reason}. Check the arguments.`, { cause });
  }
}
