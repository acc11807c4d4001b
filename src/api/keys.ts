import type { KeySet } from '../engine/plan';
import { InvalidKeyError } from '../errors';
import { EXCLUSIVE, permits, SHARED, type LockMode } from '../locks/mode';
import { permitKey } from '../support/permit-key';
import { quote } from '../support/quote';
import { WrappedKey } from './key-modes';

const MAX_KEY_BYTES = 1024;
const MAX_KEYS = 256;
export const MAX_NAMESPACE_BYTES = 128;
const MISSING_VALUE = /(?:^|[:/|])(?:undefined|null|NaN)(?:$|[:/|])|[-_.#= ](?:undefined|null|NaN)$|\[object \w+\]/;
const EMPTY_LAST_PART = /[^:]:$/;
// Redis and the guard see UTF-8, in which all of these are one character.
const LONE_SURROGATE = /\p{Surrogate}/u;

/** Where keys came from. A template has checked its parts already, and a function may have lost one. */
export type KeyOrigin = 'template' | 'function' | 'literal';

export function isKeyPart(value: unknown): value is string | number | bigint | boolean {
  if (typeof value === 'number') return Number.isFinite(value);
  return (typeof value === 'string' && value !== '') || typeof value === 'bigint' || typeof value === 'boolean';
}

export function isNamespace(value: unknown): boolean {
  if (typeof value !== 'string' || value === '' || Buffer.byteLength(value) > MAX_NAMESPACE_BYTES) return false;
  return !LONE_SURROGATE.test(value) && !MISSING_VALUE.test(value);
}

export function withNamespace(key: string, namespace: string | undefined): string {
  return namespace === undefined ? key : `${namespace}:${key}`;
}

export function inNamespace(set: KeySet, namespace: string | undefined): KeySet {
  if (namespace === undefined) return set;
  const keys = Object.freeze(set.keys.map((key) => withNamespace(key, namespace)));
  return { keys, modes: set.modes && new Map(Array.from(set.modes, ([key, mode]) => [withNamespace(key, namespace), mode])) };
}

/** Both sets have the same modes, under different names. */
export function unite(one: KeySet, other: KeySet): KeySet {
  const keys = Object.freeze([...new Set([...one.keys, ...other.keys])].sort());
  return { keys, modes: one.modes && new Map([...one.modes, ...(other.modes ?? [])]) };
}

/** One entry for each key: a list inside `shared` or `semaphore` is taken apart. */
export function listKeys(value: unknown): unknown[] {
  const entries: unknown[] = Array.isArray(value) ? Array.from(value) : [value];
  return entries.flatMap((entry) =>
    entry instanceof WrappedKey && Array.isArray(entry.key)
      ? Array.from(entry.key, (key: string) => new WrappedKey(key, entry.mode, entry.limit))
      : [entry],
  );
}

/** The keys to take: checked, without duplicates, and in the order that keeps two calls from crossing. */
export function toKeys(value: unknown, origin: KeyOrigin, method: string): KeySet {
  const only: unknown = Array.isArray(value) && value.length === 1 ? value[0] : value;
  if (typeof only !== 'object') return { keys: Object.freeze([toKey(only, origin, method)]), modes: undefined };
  const modes = new Map<string, LockMode>();
  for (const entry of listKeys(value)) {
    const wrapped = entry instanceof WrappedKey;
    const name = toKey(wrapped ? entry.key : entry, origin, method);
    const mode = !wrapped ? EXCLUSIVE : entry.mode === 'shared' ? SHARED : permits(entry.limit);
    const key = mode.kind === 'semaphore' ? permitKey(name) : name;
    // Of two ways to ask for one key, the stricter counts.
    if (mode.limit <= (modes.get(key)?.limit ?? Infinity)) modes.set(key, mode);
  }
  if (modes.size === 0 || modes.size > MAX_KEYS) {
    const cure = modes.size === 0 ? 'Return early when there is nothing to lock.' : 'Use one coarser key.';
    throw new InvalidKeyError(`${method} asked for ${modes.size} keys, and a call takes 1 to ${MAX_KEYS}. ${cure}`);
  }
  const allExclusive = [...modes.values()].every((mode) => mode === EXCLUSIVE);
  return { keys: Object.freeze([...modes.keys()].sort()), modes: allExclusive ? undefined : modes };
}

export function toKey(value: unknown, origin: KeyOrigin, method: string, what = 'key'): string {
  if (!isKeyPart(value)) {
    throw new InvalidKeyError(`The ${what} of ${method} is ${quote(value)}. Give a non-empty string such as "stock:42".`);
  }
  const key = String(value);
  if (key.length * 3 > MAX_KEY_BYTES && Buffer.byteLength(key) > MAX_KEY_BYTES) {
    const message = `The ${what} of ${method} has ${Buffer.byteLength(key)} bytes, and the limit is ${MAX_KEY_BYTES}. Hash its long part.`;
    throw new InvalidKeyError(message, { key });
  }
  if (LONE_SURROGATE.test(key)) {
    throw new InvalidKeyError(`The ${what} ${quote(key)} of ${method} has half a character. Cut text by code point.`, {
      key,
    });
  }
  if ((origin !== 'template' && MISSING_VALUE.test(key)) || (origin === 'function' && EMPTY_LAST_PART.test(key))) {
    const message =
      `The ${what} ${quote(key)} of ${method} was built from a missing value or an object. ` +
      'Check the arguments. If the text is meant, put it in quotes with JSON.stringify().';
    throw new InvalidKeyError(message, { key });
  }
  return key;
}
