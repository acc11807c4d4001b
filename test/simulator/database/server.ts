import { createHash } from 'node:crypto';
import { DUPLICATE_ROW } from '../programs/interpret';
import { KEYS, type Fault } from '../programs/program';
import type { World } from '../world/world';
import { Locks } from './locks';

/** A statement of the program. The library's own are SQL text. */
export type RowStatement = { verb: 'read'; row: string } | { verb: 'update' | 'insert'; row: string; value: number };

export interface Result {
  rows: Record<string, unknown>[];
  command?: string;
}

/** How a value came to be stored. */
export interface Commit {
  at: number;
  /** When the process sent the COMMIT, or the statement that committed by itself. */
  sentAt: number;
  session: number;
}

export class SqlError extends Error {
  override readonly name = 'SqlError';

  constructor(
    readonly sqlCode: string,
    message: string,
  ) {
    super(`${sqlCode} ${message}`);
  }
}

export class UnknownSql extends Error {}

/** By the documented format: PostgreSQL locks the first 64 bits of a key's SHA-256, and MySQL a name made of all. */
export const KEY_OF_GUARD = new Map(
  KEYS.flatMap((key) => {
    const digest = createHash('sha256').update(key).digest();
    return [String(digest.readBigInt64BE(0)), digest.toString('hex')].map((guard) => [guard, key] as const);
  }),
);

export function keyOfGuard(guard: unknown): string {
  const key = KEY_OF_GUARD.get(String(guard));
  if (!key) throw new UnknownSql(`${guard} is not the guard of any key`);
  return key;
}

/** What the sessions of a database share. */
export class Server {
  readonly locks = new Locks();
  /** By value: a program never writes the same one twice. */
  readonly commits = new Map<number, Commit>();
  /** Counts commits. A snapshot is one of its values. */
  version = 0;
  readonly #rows = new Map([...KEYS, DUPLICATE_ROW].map((row) => [row, [{ value: 0, version: 0 }]]));
  readonly #counts = { commit: 0, statement: 0 };

  constructor(readonly world: World) {}

  read(row: string, snapshot = Infinity): { value: number; version: number } | undefined {
    return this.#rows.get(row)?.findLast(({ version }) => version <= snapshot);
  }

  store(writes: readonly { row: string; value: number }[], commit: Commit): void {
    this.version += 1;
    for (const { row, value } of writes) {
      this.#rows.set(row, [...(this.#rows.get(row) ?? []), { value, version: this.version }]);
      this.commits.set(value, commit);
    }
  }

  /** Counts one more, and returns the fault that is planned for it. */
  faultAt(event: 'commit' | 'statement'): Fault['kind'] | undefined {
    const nth = this.#counts[event]++;
    const strikes = (kind: string): boolean => (event === 'commit' ? /COMMIT/.test(kind) : kind === 'deadlock victim');
    return this.world.program.faults.find((fault) => 'nth' in fault && fault.nth === nth && strikes(fault.kind))?.kind;
  }
}
