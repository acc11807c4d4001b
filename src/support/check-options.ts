import { MAX_TIMER_MS } from './clock';
import { quote, quoteAll } from './quote';

export interface Rule {
  readonly expected: string;
  accepts(value: unknown): boolean;
  normalize?(value: unknown): unknown;
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

export function hasMethods(value: unknown, ...names: string[]): boolean {
  return isRecord(value) && names.every((name) => typeof value[name] === 'function');
}

export const flag: Rule = { expected: 'true or false', accepts: (value) => typeof value === 'boolean' };
export const callback: Rule = { expected: 'a function', accepts: (value) => typeof value === 'function' };
export const text: Rule = { expected: 'a string', accepts: (value) => typeof value === 'string' };
export const count: Rule = {
  expected: 'a whole number from 1',
  accepts: (value) => Number.isInteger(value) && (value as number) >= 1,
};

export function oneOf(values: readonly unknown[]): Rule {
  return { expected: `one of ${quoteAll(values)}`, accepts: (value) => values.includes(value) };
}

export function milliseconds({ zero = false, endless = false } = {}): Rule {
  return {
    expected: `a number of milliseconds from ${zero ? 0 : 1} to ${MAX_TIMER_MS}${endless ? ', or Infinity' : ''}`,
    accepts: (value) =>
      typeof value === 'number' &&
      (zero ? value >= 0 : value > 0) &&
      (value <= MAX_TIMER_MS || (endless && value === Infinity)),
    normalize: (value) => Math.ceil(value as number),
  };
}

/** Returns a copy without the undefined options, or throws a TypeError that names the wrong one. */
export function checkOptions<T extends object>(owner: string, options: unknown, rules: Record<string, Rule>): T {
  if (options === undefined) return {} as T;
  if (!isRecord(options)) throw new TypeError(`${owner}: the options must be an object, not ${quote(options)}.`);
  const checked: Record<string, unknown> = {};
  for (const name of Object.keys(options)) {
    const value = options[name];
    if (value === undefined) continue;
    const rule = Object.hasOwn(rules, name) ? rules[name] : undefined;
    if (!rule) {
      throw new TypeError(`${owner}: unknown option ${quote(name)}. It takes ${Object.keys(rules).join(', ')}.`);
    }
    if (!rule.accepts(value)) {
      // A misplaced client or URL would carry its password into the message.
      const shown = isRecord(value) ? 'that object' : quote(value).replace(/\/\/.*@/, '//…@');
      const hint = typeof value === 'string' && rule.accepts(Number(value)) ? ' Convert it with Number().' : '';
      throw new TypeError(`${owner}: ${name} must be ${rule.expected}, not ${shown}.${hint}`);
    }
    checked[name] = rule.normalize ? rule.normalize(value) : value;
  }
  return checked as T;
}
