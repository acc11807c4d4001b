import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect } from 'chai';
import fc from 'fast-check';
import { afterCommit, detach, withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import { expectNothingLeft, expectWholePool, postgresTargets } from '../../support/faults/inspect';
import { increment, newCounter, refuse } from '../../support/race';
import { describeStack, useStack, type Stack } from '../../support/stack';

const seed = Number(process.env.SEED ?? 1);
const numRuns = Number(process.env.RUNS ?? 150);
const DUE = ['Refused', 'DeadlockError', 'TransactionEndedError', 'UnexpectedRollbackError'];

/** A call whose method starts its children, adds one to the counter under the lock, and perhaps throws. */
interface Step {
  kind: 'batch' | 'lock' | 'REQUIRED' | 'REQUIRES_NEW' | 'NESTED' | 'NOT_SUPPORTED';
  locked: boolean;
  /** A number is how many round trips go by before it starts, with nobody awaiting it. */
  start: 'awaited' | 'afterCommit' | number;
  throws: boolean;
  children: Step[];
}

function steps(depth: number, kinds: Step['kind'][]): fc.Arbitrary<Step> {
  const inner: Step['kind'][] = ['lock', 'REQUIRED', 'REQUIRES_NEW', 'NESTED', 'NOT_SUPPORTED'];
  return fc.record({
    kind: fc.constantFrom(...kinds),
    locked: fc.boolean(),
    start: fc.constantFrom<Step['start'][]>('awaited', 'awaited', 'awaited', 'afterCommit', 0, 1, 2, 3),
    throws: fc.constantFrom(false, false, false, true),
    children: depth === 0 ? fc.constant([]) : fc.array(steps(depth - 1, inner), { maxLength: 2 }),
  });
}

/** Makes the calls on one key. Resolves, once the last stray has ended, with the errors that they got. */
async function play(stack: Stack, key: string, roots: Step[]): Promise<Error[]> {
  const errors: Error[] = [];
  const running: Promise<unknown>[] = [];
  let receipts = 0;
  const addOne = () =>
    withLock(key, () => increment(stack, key).then(() => stack.rows.insert(`${key}:${++receipts}`, 1)));

  async function later(step: Step, roundTrips: number) {
    await nextTurn();
    for (let trip = 0; trip < roundTrips; trip += 1) await detach(() => stack.query('SELECT 1 AS one'));
    await call(step);
  }

  async function method({ children, throws }: Step) {
    for (const child of children) {
      if (child.start === 'awaited') await call(child);
      else if (child.start === 'afterCommit') afterCommit(() => void running.push(call(child)));
      else running.push(later(child, child.start));
    }
    await addOne();
    if (throws) await refuse();
  }

  function call(step: Step): Promise<unknown> {
    const { kind, locked } = step;
    const work = () => method(step);
    let result: Promise<unknown>;
    if (kind === 'lock') result = withLock(key, work);
    else if (kind === 'batch') result = withLockedTransaction({ key, batch: true }, work);
    else if (locked) result = withLockedTransaction({ key, propagation: kind }, work);
    else result = withTransaction({ propagation: kind }, work);
    return result.catch((error) => errors.push(error));
  }

  running.push(...roots.map(call));
  for (const each of running) await each; // The list grows meanwhile.
  return errors;
}

for (const target of postgresTargets) {
  describe(`random calls that nobody awaits: ${describeStack(target)}`, function () {
    this.timeout(60_000 + numRuns * 2000);
    const stack = useStack({ ...target, poolSize: 32, defaults: { waitMs: 10_000 } });

    it('lose no update, and never wait in vain', async () => {
      const roots = fc.array(steps(2, ['batch', 'batch', 'batch', 'lock', 'REQUIRED']), { minLength: 2, maxLength: 4 });
      const property = fc.asyncProperty(roots, async (drawn) => {
        const key = await newCounter(stack);
        const errors = await play(stack, key, drawn);
        for (const error of errors) expect(error.constructor.name, error.message).to.be.oneOf(DUE);
        const receipts = await stack.query(`SELECT id FROM counter WHERE id LIKE '${key}:%'`);
        expect(await stack.rows.read(key), 'the counter').to.equal(receipts.length);
        await expectNothingLeft(stack, key);
      });
      await fc.assert(property, { seed, numRuns, endOnFailure: true, includeErrorInReport: true });
      await expectWholePool(stack);
    });
  });
}
