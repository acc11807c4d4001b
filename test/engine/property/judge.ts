import { expect } from 'chai';
import type { Ending, Trace } from './execute';
import { Call } from './model';
import { KEYS } from './trees';

const nameOf = (ending?: Ending) => (!ending ? 'nothing' : ending.failed ? ending.error.name : 'done');

/** Holds the traces and the stored rows against the rules. Returns every call's answer. */
export function judge(traces: Trace[], stored: Map<string, number>): string[] {
  const calls = traces.flatMap((trace) => new Call(trace).subtree);
  try {
    for (const { trace } of calls) expect(trace.told, `the answer to ${trace.id}`).to.not.equal(undefined);
    for (const call of calls) {
      const racing = calls.some((other) => [call, ...call.ancestors].some((own) => own.runsBeside(other)));
      if (call.trace.method) judgeRun(call, racing);
      else judgeRefusal(call, racing && calls.some(({ parent }) => parent));
      expect(stored.has(call.trace.id), `row ${call.trace.id} is stored`).to.equal(call.trace.wrote && call.kept);
    }
    for (const key of KEYS) judgeExclusion(calls, key, stored.get(key));
  } catch (error) {
    (error as Error).message += `\n${calls.map(describeCall).join('\n')}`;
    throw error;
  }
  return calls.map(({ trace }) => nameOf(trace.told));
}

/** No wait ends in a timeout: a wait that cannot end is a deadlock, and must be reported as one. */
function judgeRefusal(call: Call, mayCross: boolean): void {
  const { id, told, tree } = call.trace;
  const allowed: string[] = [];
  if (call.role === 'refused') allowed.push('PropagationError');
  else if (call.asksForSuspendedKey) allowed.push('DeadlockError');
  else if (mayCross && (call.parent || tree.keys.length > 1)) allowed.push('DeadlockError');
  if (call.strayAt(told!.at) && !call.parent!.kept) allowed.push('TransactionEndedError');
  expect(nameOf(told), `the answer to ${id}, whose method did not run`).to.be.oneOf(allowed);
}

function judgeRun(call: Call, racing: boolean): void {
  const { id, enteredAt, seen, tree } = call.trace;
  expect(call.role, `the role of ${id}, whose method ran`).to.not.equal('refused');
  if (!call.strayAt(enteredAt!)) {
    expect(call.asksForSuspendedKey, `${id} got a key of a suspended transaction`).to.equal(false);
    if (tree.kind !== 'orm') {
      expect(seen!.inTransaction, `${id} is in a transaction`).to.equal(call.unit !== undefined);
      if (racing) expect(seen!.keys, `the keys of ${id}`).to.include.members(tree.keys);
      else expect(seen!.keys, `the keys of ${id}`).to.deep.equal(call.keysHeldAt(enteredAt!));
    }
  }
  judgeAnswer(call);
  judgeHooks(call);
}

function judgeAnswer(call: Call): void {
  const { id, method, told, wrote, increments, tree } = call.trace as Required<Trace>;
  const cutOff = call.strayAt(told.at) && call.units.some((unit) => unit !== call && unit.trace.told!.failed);
  if (!wrote || increments.length < tree.keys.length) {
    expect(nameOf(method), `the statements of ${id}`).to.equal(cutOff ? 'TransactionEndedError' : 'done');
  }
  const mayRollBack = call.role === 'begins' && call.mayHaveLostSibling;
  if (nameOf(told) === 'UnexpectedRollbackError' && mayRollBack && !method.failed) return;
  if (method.failed) {
    expect(told.failed && told.error, `the answer to ${id}, which threw`).to.equal(method.error);
  } else if (cutOff && nameOf(told) === 'TransactionEndedError') {
    return;
  } else if (call.opensUnit && call.rollbackOnly) {
    expect(nameOf(told), `the answer to ${id}, which is rollback-only`).to.equal('UnexpectedRollbackError');
  } else {
    expect(told.failed ? told.error : told.value, `the answer to ${id}, which returned`).to.equal(id);
  }
}

function judgeHooks(call: Call): void {
  const { id, hooks, enteredAt } = call.trace;
  const names = hooks.map(({ name }) => name);
  const { transaction, units } = call;
  if (call.kept) {
    expect(names, `the hooks of ${id}`).to.deep.equal(['beforeCommit', 'afterCommit', 'committed']);
  } else {
    const undone = units.filter((unit) => unit !== transaction && unit.trace.told!.failed);
    // A savepoint that is still open when its transaction rolls back goes with it, and not alone.
    const unsure = call.strayAt(enteredAt!) || undone.some((unit) => unit.strayAt(unit.trace.told!.at));
    const rolledBack = transaction!.trace.told!.failed ? 'afterRollback,rolled-back' : '';
    const allowed = unsure ? ['', rolledBack] : [undone.length > 0 ? '' : rolledBack];
    expect(names.filter((name) => name !== 'beforeCommit').join(), `the hooks of ${id}`).to.be.oneOf(allowed);
  }
  if (!transaction || call.strayAt(enteredAt!)) return;
  const { method, told } = transaction.trace;
  for (const { name, at } of hooks) expect(at, `when ${name} of ${id} ran`).to.be.within(method!.at, told!.at);
}

function judgeExclusion(calls: Call[], key: string, counter: number | undefined): void {
  const increments = calls
    .flatMap(({ trace, kept }) => trace.increments.map((each) => ({ ...each, kept, id: trace.id })))
    .filter((each) => each.key === key)
    .sort((one, other) => one.from - other.from);
  increments.slice(1).forEach(({ id, from }, index) => {
    expect(from, `when ${id} began under ${key}, after ${increments[index].id}`).to.be.above(increments[index].to);
  });
  expect(counter, `the counter under ${key}`).to.equal(increments.filter(({ kept }) => kept).length);
}

function describeCall({ trace: { id, tree, calledAt, enteredAt, method, told }, role, ancestors }: Call): string {
  const what = `${id} ${tree.kind} [${tree.keys}] (${role}, children: ${tree.order})`;
  const answer = `told ${nameOf(told)} at ${told?.at}${told?.failed ? `: ${told.error.message.slice(0, 90)}` : ''}`;
  const run = enteredAt ? `ran ${enteredAt}-${method?.at} ${nameOf(method)}` : 'not run';
  return `${'  '.repeat(ancestors.length)}${what} called at ${calledAt}, ${run}, ${answer}`;
}
