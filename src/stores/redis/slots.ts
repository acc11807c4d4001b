import { quote } from '../../support/quote';

const SLOTS = 16384;
let tagsBySlot: number[] | undefined;
let nextTag = 0;

/** What a Cluster hashes in place of the whole key, if anything. */
export function hashTagOf(key: string): string | undefined {
  return /^[^{]*\{([^}]+)\}/.exec(key)?.[1];
}

/** For where slots are enforced. */
export function checkKeyPrefix(context: string, keyPrefix: string): void {
  if (!keyPrefix.includes('{') || hashTagOf(keyPrefix) !== undefined) return;
  throw new TypeError(
    `${context}: the client's keyPrefix ${quote(keyPrefix)} would put the keys of one lock in different Cluster ` +
      "slots. Give it a whole tag, such as '{shop}:', or no braces.",
  );
}

/** The Cluster slot of a key: CRC-16/XMODEM of its tag. The slot function of ioredis 5 errs on keys like `{}{a}`. */
export function slotOf(key: string): number {
  let crc = 0;
  for (const byte of Buffer.from(hashTagOf(key) ?? key)) {
    crc ^= byte << 8;
    for (let bit = 0; bit < 8; bit += 1) crc = ((crc << 1) ^ (crc & 0x8000 ? 0x1021 : 0)) & 0xffff;
  }
  return crc % SLOTS;
}

/** The least number whose digits hash to the slot. */
export function tagFor(slot: number): number {
  const tags = (tagsBySlot ??= new Array<number>(SLOTS));
  for (; tags[slot] === undefined; nextTag += 1) tags[slotOf(String(nextTag))] ??= nextTag;
  return tags[slot];
}
