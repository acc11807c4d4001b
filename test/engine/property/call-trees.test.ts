import { expect } from 'chai';
import fc from 'fast-check';
import { expectNothingLeft, expectWholePool, postgresTargets } from '../../support/faults/inspect';
import { describeStack, uniqueKey, useStack } from '../../support/stack';
import { Execution } from './execute';
import { judge } from './judge';
import {
  batchedTrees,
  KEYS,
  MOST_CALLS,
  parallelTree,
  rivalTrees,
  savepointTree,
  sequentialTree,
  type Tree,
} from './trees';

// SEED=7 RUNS=2000 explores further than the fixed seed does.
const seed = Number(process.env.SEED ?? 1);
const numRuns = Number(process.env.RUNS ?? 60);
const WAIT_MS = 5000;

for (const target of postgresTargets) {
  for (const redis of [false, true]) {
    describe(`random call trees: ${describeStack({ ...target, redis })}`, function () {
      this.timeout(60_000 + numRuns * 2000);
      const stack = useStack({ ...target, redis, poolSize: MOST_CALLS + 1, defaults: { waitMs: WAIT_MS } });

      async function runAndJudge(trees: Tree[], batch: boolean) {
        const prefix = `${uniqueKey('tree')}:`;
        await stack.query(`INSERT INTO counter VALUES ${KEYS.map((key) => `('${prefix}${key}', 0)`)}`);
        const execution = new Execution(stack, prefix, batch);
        const traces = await execution.run(trees, WAIT_MS * 2);
        const rows = await stack.query(`SELECT id, value FROM counter WHERE id LIKE '${prefix}%'`);
        const stored = new Map(rows.map(({ id, value }) => [String(id).slice(prefix.length), Number(value)]));
        const answers = judge(traces, stored);
        await expectNothingLeft(stack, prefix);
        const { transactionIds } = execution;
        return new Set(transactionIds).size < transactionIds.length ? [...answers, 'shared commit'] : answers;
      }

      /** `rare` is something that the trees must bring about, or they have not tested what they are for. */
      async function check(programs: fc.Arbitrary<Tree[]>, rare: string, batch = false) {
        const answers = new Set<string>();
        const property = fc.asyncProperty(programs, async (trees) => {
          for (const answer of await runAndJudge(trees, batch)) answers.add(answer);
        });
        const settings = { seed, numRuns, includeErrorInReport: true, markInterruptAsFailure: true };
        await fc.assert(property, { ...settings, interruptAfterTimeLimit: 30_000 + numRuns * 1500 });
        expect([...answers], 'the answers that the trees drew').to.include.members(['done', 'Thrown', rare]);
        await expectWholePool(stack);
      }

      it('gives a sequential tree the one outcome that the rules allow', () =>
        check(sequentialTree, 'PropagationError'));
      it('keeps the rules among parallel children', () => check(parallelTree, 'DeadlockError'));
      it('keeps the rules among parallel savepoints', () => check(savepointTree, 'UnexpectedRollbackError'));
      it('keeps the rules among rival outermost calls', () => check(rivalTrees, 'DeadlockError'));
      it('keeps the rules among outermost calls that share commits', () => check(batchedTrees, 'shared commit', true));
    });
  }
}
