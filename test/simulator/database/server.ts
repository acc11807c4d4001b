import { createHash } from 'node:crypto';
import { DUPLICATE_ROW } from '../programs/interpret';
import { IDEMPOTENCY_KEYS, KEYS, parseKey, SEMAPHORES, type Fault } from '../programs/program';
import type { World } from '../world/world';
import { Locks } from './locks';
import { ResultsTable, type ResultWrite } from './results-table';
import type { Session } from './session';

/** A statement of the program. The library's own are SQL text. */
export type RowStatement = { verb: 'read'; row: string } | { verb: 'update' | 'insert'; row: string; value: number };

export interface Result {
  rows: Record<string, unknown>[];
  command?: string;
  affectedRows?: number | undefined;
}

/** How a value came to be stored. */
export interface Commit {
  at: number;
  /** When the process sent the COMMIT, or the statement that committed by itself. */
  sentAt: number;
  session: number;
  /** Whether it waited on the server. */
  stalled: boolean;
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

/** Each key that the library may lock, with its name here. The second permit of `b/2` is `b/2#2`. */
export const NAME_OF_KEY = new Map([
  ...KEYS.map((key) => [key, key] as const),
  ...SEMAPHORES.flatMap((key) =>
    [1, 2, 3, 4].map((n) => [`${parseKey(key).name}\x1fpermit ${n}`, `${key}#${n}`] as const),
  ),
  ...IDEMPOTENCY_KEYS.map((key) => [`\x1fidempotency ${key}`, `idempotency ${key}`] as const),
  ['\x1fprune locked_transactional_result', 'pruning'],
]);

/** The program's key, for one of those names. */
export const withoutPermit = (name: string): string => name.split('#')[0];

/** By the documented format: PostgreSQL locks the first 64 bits of a key's SHA-256, and MySQL a name made of all. */
export const KEY_OF_GUARD = new Map(
  [...NAME_OF_KEY].flatMap(([key, name]) => {
    const digest = createHash('sha256').update(key).digest();
    return [String(digest.readBigInt64BE(0)), digest.toString('hex')].map((guard) => [guard, name] as const);
  }),
);

export function keyOfGuard(guard: unknown): string {
  const key = KEY_OF_GUARD.get(String(guard));
  if (!key) throw new UnknownSql(`${guard} is not the guard of any key`);
  return key;
}

/** A connection outside the pools, which sends one statement. */
export interface OutsideSession {
  readonly id: number;
  readonly statement: string;
  end(): void;
}

/** The faults that count each kind of event. */
const STRIKES = {
  message: ['delay message', 'delay answer'],
  sending: ['delay COMMIT', 'stall COMMIT'],
  commit: ['refuse COMMIT', 'lose COMMIT', 'lose answer to COMMIT'],
  emptyCommit: ['lose empty COMMIT'],
  statement: ['deadlock victim'],
};

/** What the sessions of a database share. */
export class Server {
  readonly locks = new Locks();
  readonly sessions = new Map<number, Session>();
  readonly outside = new Set<OutsideSession>();
  /** By value: a program never writes the same one twice. */
  readonly commits = new Map<number, Commit>();
  /** Counts commits. A snapshot is one of its values. */
  version = 0;
  readonly #rows = new Map([...KEYS, DUPLICATE_ROW].map((row) => [row, [{ value: 0, version: 0 }]]));
  readonly results: ResultsTable;
  readonly #counts = { message: 0, sending: 0, commit: 0, emptyCommit: 0, statement: 0 };

  constructor(readonly world: World) {
    this.results = new ResultsTable(world.program.results === 'expired');
  }

  read(row: string, snapshot = Infinity): { value: number; version: number } | undefined {
    return this.#rows.get(row)?.findLast(({ version }) => version <= snapshot);
  }

  store(writes: readonly { row: string; value: number }[], results: readonly ResultWrite[], commit: Commit): void {
    this.version += 1;
    this.results.store(results, this.version);
    for (const { row, value } of writes) {
      this.#rows.set(row, [...(this.#rows.get(row) ?? []), { value, version: this.version }]);
      this.commits.set(value, commit);
    }
  }

  /** Counts one more, and returns the fault that is planned for it. */
  faultAt(event: keyof typeof STRIKES): Fault | undefined {
    const nth = this.#counts[event]++;
    return this.world.program.faults.find(
      (fault) => 'nth' in fault && fault.nth === nth && STRIKES[event].includes(fault.kind),
    );
  }
}
