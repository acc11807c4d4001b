// Who had a key when, by the clock. Unlike a lost update, an overlap shows here even if the two touch no row in common.
import type { Failure } from '../failure';
import { nameOf, type Call, type History, type Holder, type Statement } from '../programs/history';
import { parseKey } from '../programs/program';
import { outermost } from './answers';
import { KEEPERS, type Timeline } from './evidence';

const ROUNDING_MS = 1e-6;

/** A stretch of time in which a holder surely had its key. */
interface Tenure {
  readonly holder: Holder;
  readonly untilMs: number;
  /** The stored write that proves it. Without one, its method was running and nothing had gone wrong. */
  readonly write?: Statement;
}

/** The holders whose grant this one may be part of, itself included. */
function kinOf(holder: Holder): Holder[] {
  const kin = [holder, ...holder.taker.relies!.maybe];
  for (let call: Call | undefined = holder.taker; call; call = call.caller.call) {
    // After its method, a call still waits for its hooks and statements. Stray work may re-enter its keys meanwhile.
    if ((call.answer?.at ?? Infinity) > holder.taker.madeAt) kin.push(...(call.relies?.maybe ?? []));
    const open = [call.scope?.transaction, call.caller.scope?.transaction];
    for (const transaction of open)
      if ((transaction?.owner.answer?.at ?? Infinity) > holder.taker.madeAt) kin.push(...(transaction?.holders ?? []));
  }
  return kin.filter(({ key }) => key === holder.key);
}

/** A call that is made after its transaction's method has ended may still join that. Only its session tells. */
function joinedLate(one: Call, other: Call): boolean {
  if (one.session === undefined || one.session !== other.session || (one.transaction && other.transaction))
    return false;
  return outermost(one.scope) === outermost(other.scope);
}

function areRivals(one: Holder, other: Holder): boolean {
  if (one.key !== other.key || (one.shared && other.shared)) return false;
  const [ones, others] = [kinOf(one), kinOf(other)];
  const isBatched = (kin: Holder[]): boolean =>
    kin.some(({ call }) => call.step.options.batch && !call.step.shared?.length);
  if (one.call.process === other.call.process && isBatched(ones) && isBatched(others)) return false;
  return !ones.some((each) => others.some((another) => each === another || joinedLate(each.taker, another.taker)));
}

/** As many of the rivals as leave no room for the newcomer, if there are so many that are also each other's rivals. */
function crowd(newcomer: Holder, rivals: readonly Holder[]): Holder[] | undefined {
  const apart: Holder[] = [];
  for (const rival of rivals) if (apart.every((each) => areRivals(each, rival))) apart.push(rival);
  return apart.length >= (parseKey(newcomer.key).permits ?? 1) ? apart : undefined;
}

const startOf = ({ taker }: Holder): number => taker.startedMs!;
const isEarlier = (one: Holder, other: Holder): boolean =>
  (startOf(one) - startOf(other) || one.taker.startedAt! - other.taker.startedAt!) < 0;
const describe = (holders: readonly Holder[]): string => holders.map(({ taker }) => nameOf(taker)).join(' and ');

function tenuresOf(history: History, timeline: Timeline, calm: boolean): Tenure[] {
  const tenures: Tenure[] = [];
  for (const write of history.statements) {
    const untilMs = timeline.storedAt(write);
    for (const holder of untilMs === undefined ? [] : write.covered) {
      if (!timeline.slippedThrough(write, holder)) tenures.push({ holder, untilMs: untilMs!, write });
    }
  }
  for (const holder of calm ? history.holders : []) {
    const { startedMs, tookMs = 0 } = holder.taker;
    tenures.push({ holder, untilMs: startedMs! + tookMs - ROUNDING_MS });
  }
  return tenures;
}

/** An exclusive holder is alone, and a semaphore has no more holders than permits, from the method to the commit. */
export function* checkOverlaps(history: History, timeline: Timeline, calm: boolean): Generator<Failure> {
  const tenures = tenuresOf(history, timeline, calm);
  for (const holder of new Set(tenures.map((tenure) => tenure.holder))) {
    const atMs = startOf(holder);
    const open = tenures.filter(
      (each) => isEarlier(each.holder, holder) && atMs < each.untilMs && areRivals(holder, each.holder),
    );
    const inside = open.filter(({ write }) => !write || !timeline.mayHaveLandedLate(write)).map((each) => each.holder);
    const enforced = [
      inside.filter((rival) => rival.call.process === holder.call.process),
      holder.guarded ? open.map((each) => each.holder).filter((rival) => rival.guarded) : [],
      timeline.leasesStood(holder.key) ? inside : [],
    ];
    const rivals = enforced.map((some) => crowd(holder, some)).find(Boolean);
    if (!rivals) continue;
    const kind = parseKey(holder.key).permits ? 'too many holders' : 'overlapping holders';
    yield { kind, detail: `${describe([holder])} got ${holder.key} at ${atMs.toFixed(1)}, beside ${describe(rivals)}` };
  }
}

/** The earliest that its key can have been granted: after it was asked for, and after the holder before it began. */
function grantedAfter(holder: Holder, { calls, holders }: History, timeline: Timeline): number {
  // A guard that is granted after its call has given up stays with the transaction.
  const abandoned = calls.filter(
    ({ step, scope, startedAt }) =>
      !startedAt && step.keys.includes(holder.key) && scope && outermost(scope) === outermost(holder.taker.scope),
  );
  const askedMs = Math.min(...[...kinOf(holder).map(({ taker }) => taker), ...abandoned].map(({ madeMs }) => madeMs));
  const isAlone = abandoned.length === 0 && holder.first && holder.guarded && !parseKey(holder.key).permits;
  if (!isAlone || timeline.wasDisturbed(holder.key)) return askedMs;
  const earlier = holders.filter(
    (each) => each.guarded && each.first && startOf(each) < startOf(holder) && areRivals(holder, each),
  );
  return Math.max(askedMs, ...earlier.map(startOf));
}

/** Nobody gets a key before its `holdAtLeastMs` is up, unless whatever kept it has gone. */
export function* checkMinimumHolds(history: History, timeline: Timeline): Generator<Failure> {
  const holds = history.holders
    .filter(({ taker }) => taker.step.options.holdAtLeastMs)
    .map((holder) => ({
      holder,
      untilMs: grantedAfter(holder, history, timeline) + holder.taker.step.options.holdAtLeastMs!,
    }));
  for (const newcomer of holds.length > 0 ? history.holders : []) {
    const atMs = startOf(newcomer);
    const standing = holds
      .filter(({ holder, untilMs }) => startOf(holder) < atMs && atMs < untilMs && areRivals(holder, newcomer))
      .map(({ holder }) => holder);
    const enforced = KEEPERS.map((keeper) => standing.filter((holder) => timeline.keepsOut(holder, newcomer, keeper)));
    const rivals = enforced.map((some) => crowd(newcomer, some)).find(Boolean);
    if (!rivals) continue;
    const detail = `${describe([newcomer])} got ${newcomer.key} at ${atMs.toFixed(1)}, within the time of ${describe(rivals)}`;
    yield { kind: 'minimum hold cut short', detail };
  }
}

/** Once `evict` has answered, those who had the key when it was called store nothing more under it. */
export function* checkEvictions({ evictions, statements }: History, timeline: Timeline): Generator<Failure> {
  for (const { key, process, madeMs, answeredMs } of evictions) {
    if (answeredMs === undefined) yield { kind: 'never settled', detail: `evict(${key})` };
    const canBeFound = (holder: Holder): boolean =>
      holder.guarded || holder.call.process === process || timeline.leasesStood(key, madeMs);
    for (const write of statements.filter((each) => (timeline.storedAt(each) ?? 0) > (answeredMs ?? Infinity))) {
      const isExcused = (holder: Holder): boolean =>
        timeline.slippedThrough(write, holder) || (!holder.guarded && timeline.mayHaveLandedLate(write));
      const evicted = write.covered.find(
        (each) => each.key === key && startOf(each) < madeMs && canBeFound(each) && !isExcused(each),
      );
      if (!evicted) continue;
      const detail = `${nameOf(write)} was stored after ${describe([evicted])} had been evicted from ${key}`;
      yield { kind: 'work after a lost lock', detail };
    }
  }
}
