// The documented rules, with no knowledge of how the library keeps them. It imports nothing from the library.
import type { Trace } from './execute';
import type { Tree } from './trees';

type Role = 'begins' | 'savepoint' | 'joins' | 'bare' | 'refused';

const ROLES: Record<Tree['kind'], [outside: Role, inside: Role]> = {
  REQUIRED: ['begins', 'joins'],
  REQUIRES_NEW: ['begins', 'begins'],
  NESTED: ['begins', 'savepoint'],
  orm: ['begins', 'savepoint'],
  SUPPORTS: ['bare', 'joins'],
  lock: ['bare', 'joins'],
  NOT_SUPPORTED: ['bare', 'bare'],
  MANDATORY: ['refused', 'joins'],
  NEVER: ['bare', 'refused'],
};

/** A call in its place among transactions and savepoints. */
export class Call {
  readonly role: Role;
  /** The call that opened the innermost transaction or savepoint that this one runs in. */
  readonly unit: Call | undefined;
  readonly ancestors: Call[];
  readonly children: Call[];

  constructor(
    readonly trace: Trace,
    readonly parent?: Call,
  ) {
    this.role = ROLES[trace.tree.kind][parent?.unit ? 1 : 0];
    this.unit = this.opensUnit ? this : this.role === 'bare' ? undefined : parent?.unit;
    this.ancestors = parent ? [parent, ...parent.ancestors] : [];
    this.children = trace.children.map((child) => new Call(child, this));
  }

  get opensUnit(): boolean {
    return this.role === 'begins' || this.role === 'savepoint';
  }

  get subtree(): Call[] {
    return [this, ...this.children.flatMap((child) => child.subtree)];
  }

  /** Its savepoints, innermost first, and then its transaction. */
  get units(): Call[] {
    if (!this.unit) return [];
    return this.unit.role === 'begins' ? [this.unit] : [this.unit, ...this.unit.parent!.units];
  }

  get transaction(): Call | undefined {
    return this.units.at(-1);
  }

  /** Work is stored exactly if the caller of each savepoint and transaction around it was told "done". */
  get kept(): boolean {
    return this.units.every(({ trace }) => !trace.told!.failed);
  }

  /** Whether a method above it had ended by then. */
  strayAt(time: number): boolean {
    return this.ancestors.some(({ trace }) => trace.method!.at < time);
  }

  /** A joined call that throws marks its unit rollback-only. A plain lock, or failing to get a lock, does not. */
  get rollbackOnly(): boolean {
    return this.subtree.some(
      ({ role, unit, trace }) =>
        role === 'joins' && unit === this && trace.tree.kind !== 'lock' && trace.method?.failed,
    );
  }

  /** Whether a savepoint of its transaction was undone while a call outside that savepoint was under way. */
  get mayHaveLostSibling(): boolean {
    const members = this.subtree.filter(({ transaction }) => transaction === this);
    const undone = members.filter(({ role, trace }) => role === 'savepoint' && trace.method && trace.told!.failed);
    return undone.some((savepoint) => members.some((other) => other.runsBeside(savepoint)));
  }

  runsBeside(other: Call): boolean {
    if (this === other || this.ancestors.includes(other) || other.ancestors.includes(this)) return false;
    return this.trace.calledAt < other.lastTick && other.trace.calledAt < this.lastTick;
  }

  private get lastTick(): number {
    return Math.max(...this.subtree.map(({ trace }) => trace.told!.at));
  }

  /** The keys of its chain, and those that the chain's transactions had taken by then: they last until the end. */
  keysHeldAt(time: number): string[] {
    const chain = [this, ...this.ancestors];
    const taken = chain.flatMap((call) => (call.role === 'begins' ? call.keysTakenBy(time) : []));
    return [...new Set([...chain.flatMap(({ trace }) => trace.tree.keys), ...taken])].sort();
  }

  /** Whether it asks for a key of a transaction that waits for it. A transaction has the keys it was begun under. */
  get asksForSuspendedKey(): boolean {
    const { calledAt, tree } = this.trace;
    const suspended = this.ancestors.filter((call) => call.role === 'begins' && call !== this.transaction);
    return suspended.some((call) => call.keysHeldAt(calledAt).some((key) => tree.keys.includes(key)));
  }

  private keysTakenBy(time: number): string[] {
    const members = this.subtree.filter(({ transaction, trace }) => transaction === this && trace.enteredAt! <= time);
    return members.flatMap(({ trace }) => trace.tree.keys);
  }
}
