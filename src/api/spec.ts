import type { LockedTransactionalOptions } from '../contracts/options';
import { STANDARD_RULES, type NestingRules } from '../engine/plan';
import { InvalidKeyError } from '../errors';
import { checkOptions, isRecord } from '../support/check-options';
import { compileTemplate } from './key-template';
import { toKeys } from './keys';
import { RULES } from './option-rules';

export type Kind = keyof typeof RULES;
export type KeyFinder = (self: unknown, args: readonly unknown[], method: string) => readonly string[];

/** What a decorator or function asks for, checked once. */
export interface Spec {
  readonly options: Partial<LockedTransactionalOptions>;
  /** Absent if it takes no lock. */
  readonly keys: KeyFinder | undefined;
  readonly transactional: boolean;
  readonly rules: NestingRules;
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
  const keys = kind === 'transaction' ? undefined : decoratorKeys(isRecord(given) ? options.key : given, owner);
  return { options, keys, transactional: kind !== 'lock', rules: STANDARD_RULES };
}

export function functionSpec(owner: string, kind: Kind, given: unknown): Spec {
  const options = toOptions(owner, kind, given);
  const keys: KeyFinder = (_self, _args, method) => toKeys(isRecord(given) ? options.key : given, 'literal', method);
  const transactional = kind !== 'lock';
  return { options, keys: kind === 'transaction' ? undefined : keys, transactional, rules: STANDARD_RULES };
}

function toOptions(owner: string, kind: Kind, given: unknown): Spec['options'] {
  if (kind === 'transaction' ? given === undefined : !isRecord(given)) return NO_OPTIONS;
  const options = checkOptions<Spec['options']>(owner, given, RULES[kind]);
  if (options.batch && options.fair) {
    throw new TypeError(`${owner}: batch lets a process's calls go together, and fair forbids that. Choose one.`);
  }
  return options;
}

function decoratorKeys(key: unknown, owner: string): KeyFinder {
  if (typeof key === 'function') {
    return (self, args, method) => {
      let value: unknown;
      try {
        value = key.apply(self, args);
      } catch (cause) {
        const reason = cause instanceof Error ? `: ${cause.message}` : '';
        throw new InvalidKeyError(`The key function of ${method} threw${reason}. Check the arguments.`, { cause });
      }
      return toKeys(value, 'function', method);
    };
  }
  const templates: unknown[] = Array.isArray(key) && key.length > 0 ? key : [key];
  const fillers = templates.map((template) => compileTemplate(template, owner));
  return (_self, args, method) =>
    toKeys(
      fillers.map((fill) => fill(args, method)),
      'template',
      method,
    );
}
