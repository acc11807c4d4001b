import { createHash } from 'node:crypto';

/** Part of the format: every release must derive the same guard from a key. See docs/format.md. */
export function keyDigest(key: string): Buffer {
  return createHash('sha256').update(key, 'utf8').digest();
}

let lastKey: string | undefined;
let lastId = '';

/** In decimal. The last is remembered, since on a hot key every waiter is behind this work. */
export function advisoryLockId(key: string): string {
  if (key !== lastKey) lastId = String(keyDigest(key).readBigInt64BE(0));
  lastKey = key;
  return lastId;
}
