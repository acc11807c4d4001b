import { expect } from 'chai';
import { withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import { Counter } from '../../support/backends/typeorm';
import { answerTo, increment, newCounter } from '../../support/faults/scene';
import { Barrier } from '../../support/race';
import { useStack } from '../../support/stack';
import { dataSourceOf } from '../invariant/support/own-connection';

describe('a call that awaits a parallel one, which waits for its turn', () => {
  const stack = useStack({ orm: 'typeorm', dialect: 'postgres' });

  function inSavepoints(key: string): Promise<unknown> {
    const nested = (work: () => unknown) => withTransaction({ propagation: 'NESTED' }, work);
    let cached: Promise<unknown> | undefined;
    const load = () => (cached ??= nested(() => increment(stack, key)));
    return withLockedTransaction(key, () => Promise.all([nested(load), load()]));
  }

  function inSave(key: string): Promise<unknown> {
    return withLock({ key, guard: true }, () => {
      const begun = new Barrier();
      const saved = begun.reached.then(() => dataSourceOf(stack).manager.save(Counter, { id: key, value: 9 }));
      return withTransaction(() => (void begun.pass(), saved));
    });
  }

  function besideSlowStatement(): Promise<unknown> {
    const sleep = async (manager) => (await manager.queryRunner.connect()).query('SELECT pg_sleep(32)');
    return withTransaction(() => Promise.all([stack.transaction(sleep as never), stack.transaction(async () => {})]));
  }

  it('ends in DeadlockError and frees its key, unless a statement is running', async () => {
    const run = async (call: (key: string) => Promise<unknown>) => {
      const key = await newCounter(stack);
      const answer = await answerTo(call(key));
      await withLockedTransaction(key, () => increment(stack, key));
      expect([answer, await stack.rows.read(key)], call.name).to.deep.equal(['DeadlockError', 1]);
    };
    // Each takes 30 s.
    const [merelySlow] = await Promise.all([answerTo(besideSlowStatement()), ...[inSavepoints, inSave].map(run)]);
    expect(merelySlow).to.equal('done');
  }).timeout(60_000);
});
