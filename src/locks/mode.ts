/** How a key is held. Holders of one kind may share a key, up to the limit. Different kinds exclude each other. */
export interface LockMode {
  readonly kind: 'exclusive' | 'shared' | 'semaphore';
  readonly limit: number;
}

export const EXCLUSIVE: LockMode = { kind: 'exclusive', limit: 1 };
export const SHARED: LockMode = { kind: 'shared', limit: Infinity };

export function permits(limit: number): LockMode {
  return { kind: 'semaphore', limit };
}

export function fitsBeside(mode: LockMode, holders: readonly { readonly mode: LockMode }[]): boolean {
  return holders.length < mode.limit && holders.every((holder) => holder.mode.kind === mode.kind);
}
