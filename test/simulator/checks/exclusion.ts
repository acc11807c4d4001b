import type { Failure } from '../failure';
import { nameOf, type Call, type History, type Holder, type Statement } from '../programs/history';
import type { Step } from '../programs/program';
import { fateOf, outermost } from './answers';
import type { Evidence } from './evidence';

/** A read and the write that rests on it, or a read alone, with the key held from the one to the other. */
interface Span {
  read: Statement;
  last: Statement;
  /** The innermost that covers both. */
  holder: Holder;
  /** Whether the database keeps rivals out, and not just a lease. */
  guarded: boolean;
  shared: boolean;
}

/** Undefined for a value that was read before the lock or carried out of it. */
function spanOf(read: Statement, last: Statement): Span | undefined {
  const holders = last.covered.filter((holder) => holder.key === read.row && read.covered.includes(holder));
  if (holders.length === 0) return undefined;
  const inOneTransaction = read.transaction !== undefined && read.transaction === last.transaction;
  const guarded = inOneTransaction || holders.some((each) => each.guarded);
  return { read, last, holder: holders.at(-1)!, guarded, shared: holders.every((each) => each.shared) };
}

function mayRelyOn({ read, last }: Span, holder: Holder): boolean {
  return read.relies.maybe.includes(holder) || last.relies.maybe.includes(holder);
}

function descendsFrom(call: Call | undefined, ancestor: Call): boolean {
  return call !== undefined && (call.caller.call === ancestor || descendsFrom(call.caller.call, ancestor));
}

/** Whether one call has asked for the key, and does nothing but this read and this write. */
function isWhole({ read, last, holder: { taker } }: Span): boolean {
  const { body } = taker.step;
  const isAccess = (step: Step): boolean => (step.do === 'read' || step.do === 'write') && !step.outer;
  return read.place.call === taker && last.place.call === taker && body.every(isAccess);
}

/** Whether the program got in its own way, under one tenure of the key. No lock can help with that. */
function isOwnDoing(one: Span, other: Span): boolean {
  if (isWhole(one) && isWhole(other)) return false;
  if ([one, other].some(({ read }) => read.place.call?.step.fallback)) return false;
  // Branches of one method, of which at most one has asked for the key again.
  if (mayRelyOn(one, other.holder) || mayRelyOn(other, one.holder)) return true;
  // A value that was read from the transaction's own writes, and carried to a child outside it.
  const [written, read, rewritten] = [other.last, one.read, one.last].map(({ place }) => outermost(place.scope));
  if (written && written === read && written !== rewritten) return true;
  // The child of a late call, whose transaction the history cannot name.
  const isUnnamed = other.last.place.scope && !other.last.transaction;
  const wasOpen = one.read.madeAt < (other.holder.call.answer?.at ?? Infinity);
  if (isUnnamed && wasOpen && descendsFrom(one.read.place.call, other.holder.call)) return true;
  // A transaction and its independent child, which cannot see each other's writes.
  const statements = [one.read, one.last, other.read, other.last];
  if (statements.every(({ transaction }) => transaction && transaction === one.read.transaction)) return false;
  return one.last.relies.maybe.some((each) => each.key === one.read.row && each.transaction && mayRelyOn(other, each));
}

function isExcused(one: Span, other: Span, evidence: Evidence): boolean {
  const isWeak = (span: Span, rival: Span): boolean =>
    (!span.guarded && evidence.leaseFailed(span.last, rival.last)) || evidence.slippedThrough(span.last, span.guarded);
  return (one.shared && other.shared) || isOwnDoing(one, other) || isWeak(one, other) || isWeak(other, one);
}

/** Every value is written once, so two stored writes in place of the same value are a lost update. */
export function* checkExclusion(history: History, evidence: Evidence): Generator<Failure> {
  const isStored = (write: Statement): boolean => evidence.isStored(write) ?? fateOf(write) === 'stored';
  const sales = history.statements.flatMap((write) => (write.basis && spanOf(write.basis, write)) ?? []);
  const stored = sales.filter(({ last }) => isStored(last));
  const replacing = ({ row, value }: Statement): Span[] =>
    stored.filter(({ read }) => read.row === row && read.value === value);

  for (const sale of stored) {
    for (const rival of replacing(sale.read)) {
      if (rival.last.id >= sale.last.id || isExcused(sale, rival, evidence)) continue;
      const detail = `${nameOf(rival.last)} and ${nameOf(sale.last)} are both stored in place of ${sale.read.value}`;
      yield { kind: 'lost update', detail };
    }
    const source = sales.find(({ last }) => last.id === sale.read.value);
    if (source && evidence.isStored(source.last) === false && !isExcused(sale, source, evidence)) {
      yield { kind: 'stale read', detail: `${nameOf(sale.last)} rests on ${nameOf(source.last)}, which was undone` };
    }
  }

  // After a fault a read may be stale, so long as nothing that rests on it is stored.
  if (evidence.troubled) return;
  for (const read of history.statements.filter(({ value }) => value !== undefined)) {
    const span = spanOf(read, read);
    const missed =
      span && replacing(read).find((sale) => sale.last.answer!.at < read.madeAt && !isExcused(span, sale, evidence));
    if (missed)
      yield { kind: 'stale read', detail: `${nameOf(read)} gave ${read.value}, after ${nameOf(missed.last)}` };
  }
}
