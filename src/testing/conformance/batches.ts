import assert from 'node:assert/strict';
import { AsyncLocalStorage } from 'node:async_hooks';
import { withLockedTransaction } from '../../api/functions';
import { afterCommit, afterRollback } from '../../api/hooks';
import { refuse, type Cases } from './case';

export const batchCases: Cases = {
  async 'undoes a member of a batch alone, and runs the hooks of each'({ key, write, assertStored }) {
    const log: string[] = [];
    const member = (id: string): Promise<unknown> =>
      withLockedTransaction({ key, batch: true }, async () => {
        afterCommit(() => log.push(`${id} committed`));
        afterRollback(() => log.push(`${id} undone`));
        await write(id);
        if (id === 'a') await refuse();
        if (id === 'c') await write('b');
      });
    const outcomes = await Promise.allSettled([...'abcd'].map(member));
    assert.deepEqual(
      outcomes.map(({ status }) => status),
      ['rejected', 'fulfilled', 'rejected', 'fulfilled'],
    );
    assert.deepEqual(log.sort(), ['a undone', 'b committed', 'c undone', 'd committed']);
    await assertStored('bd');
  },

  async 'loses no update in batches, and keeps each member in its own async context'({ key, rows, increment }) {
    const context = new AsyncLocalStorage<number>();
    const numbers = Array.from({ length: 70 }, (_, index) => index);
    const member = (): Promise<number | undefined> =>
      withLockedTransaction({ key, batch: true, waitMs: 30_000 }, () => increment().then(() => context.getStore()));
    await rows.insert('count', 0);
    assert.deepEqual(await Promise.all(numbers.map((number) => context.run(number, member))), numbers);
    context.disable();
    assert.equal(await rows.read('count'), 70);
  },
};
