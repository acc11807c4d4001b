import type { CallStep, HookName } from './program';

// What a program saw, and what the design promised it at each point. None of it is asked of the engine.
// Moments are ticks of a counter, which give an order and nothing more.

/** A call, or a transaction, that has a key. */
export interface Holder {
  readonly key: string;
  readonly call: Call;
  /** The call that asked for the key. Where a transaction keeps it, `call` is the one that began that. */
  readonly taker: Call;
  readonly shared: boolean;
  /** Whether the database holds the key, and not just a lease. */
  readonly guarded: boolean;
  /** Undefined for a lock with no transaction. */
  readonly transaction: Transaction | undefined;
  /** Whether it took the key, and did not re-enter it. */
  readonly first: boolean;
}

/** The holders that code relies on, innermost last. Where the design leaves it open, one is only in `maybe`. */
export interface Reliance {
  readonly sure: readonly Holder[];
  readonly maybe: readonly Holder[];
}

export interface Transaction {
  readonly owner: Call;
  /** The methods, joined calls and hooks that its COMMIT waits for. With none, it may have committed. */
  busy: number;
  /** Those of them that wait for keys. One that is refused lets the transaction go on before it is answered. */
  waiting: number;
  /** The keys taken in it, which it keeps to its end. */
  readonly holders: Holder[];
}

/** Work that is undone if its call fails, or if the scope around it is undone. */
export interface Scope {
  readonly call: Call;
  readonly parent: Scope | undefined;
  /** Undefined for a late call, which may have joined a transaction or begun one. */
  readonly transaction: Transaction | undefined;
}

/** Where code runs. */
export interface Place {
  readonly call?: Call | undefined;
  readonly scope?: Scope | undefined;
  /** Whether a transaction waits for this code, and keeps its connection meanwhile. */
  readonly awaited: boolean;
  /** What a hook may rely on besides. */
  readonly maybe?: readonly Holder[] | undefined;
}

export interface Outcome {
  readonly at: number;
  readonly failed: boolean;
  readonly error?: unknown;
}

export interface Call {
  readonly step: CallStep;
  readonly process: number;
  readonly caller: Place;
  readonly madeAt: number;
  readonly madeMs: number;
  /** What its caller relied on when it was made. */
  readonly inherited: Reliance;
  /** Whether the caller's own method had ended by then. */
  readonly stray: boolean;
  scope?: Scope | undefined;
  /** The open transaction that it surely began or joined. */
  transaction?: Transaction | undefined;
  /** Set when its method starts. */
  relies?: Reliance;
  startedAt?: number;
  /** By the clock, to compare with what the servers saw. */
  startedMs?: number;
  /** The database session that its method runs on, where the adapter can tell. */
  session?: number | undefined;
  tookMs?: number;
  /** The row that a method with an idempotency key writes first. */
  mark?: Statement;
  methodEnd?: Outcome;
  answer?: Outcome;
  /** What it was answered, if that was "done". */
  result?: unknown;
  answeredMs?: number;
}

export interface Statement {
  /** Also the value that it writes. */
  readonly id: number;
  readonly verb: 'read' | 'update' | 'insert';
  readonly row: string;
  readonly process: number;
  readonly place: Place;
  readonly transaction: Transaction | undefined;
  readonly madeAt: number;
  readonly relies: Reliance;
  /** For an update, the read whose value it replaces. */
  readonly basis: Statement | undefined;
  /** Those of `relies.sure` that it still relied on when it was answered. */
  covered: readonly Holder[];
  sentAt?: number;
  tookMs?: number;
  value?: number | undefined;
  answer?: Outcome;
  answeredMs?: number;
}

export interface Eviction {
  readonly key: string;
  readonly process: number;
  readonly madeMs: number;
  /** Infinity if it failed. */
  answeredMs?: number;
  /** The same two moments, in the order of events. */
  readonly madeAt: number;
  answeredAt?: number;
}

export class History {
  readonly evictions: Eviction[] = [];
  readonly calls: Call[] = [];
  readonly statements: Statement[] = [];
  readonly hooks: { hook: HookName; scope: Scope }[] = [];
  /** When a BEGIN was sent, where the adapter can tell. It cannot tell for whom. */
  readonly begins: { process: number; at: number }[] = [];
  /** Each error that the program was given. */
  readonly errors = new Set<unknown>();
  #ticks = 0;

  /** One for each key of each call whose method has started. */
  get holders(): Holder[] {
    return this.calls.flatMap((call) => call.relies?.sure.filter((each) => each.call === call) ?? []);
  }

  tick(): number {
    return ++this.#ticks;
  }

  outcome(failed: boolean, error?: unknown): Outcome {
    if (failed) this.errors.add(error);
    return { at: this.tick(), failed, error };
  }

  /** The work that needs a connection of its own while a transaction waits for it. */
  secondConnections(): (Call | Statement)[] {
    return [
      ...this.calls.filter((call) => call.caller.awaited && call.scope?.call === call && !hasJoined(call)),
      ...this.statements.filter(({ place, transaction }) => place.awaited && !transaction),
    ];
  }
}

export function hasJoined(call: Call): boolean {
  return call.transaction !== undefined && call.transaction.owner !== call;
}

/** What its method returns. No two runs return the same. */
export function resultOf({ step, madeAt }: Call): string {
  return `#${step.id} at tick ${madeAt}`;
}

export function errorName(outcome: Outcome | undefined): string | undefined {
  return (outcome?.error as Error | undefined)?.name;
}

export function nameOf(item: Call | Statement): string {
  if ('step' in item) return `call #${item.step.id}`;
  const what = item.verb === 'read' ? `read of ${item.row}` : `${item.verb} ${item.row} = ${item.id}`;
  return `p${item.process}'s ${what}${item.place.call ? ` in #${item.place.call.step.id}` : ''}`;
}
