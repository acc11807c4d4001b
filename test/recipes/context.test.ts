import type { AsyncLocalStorage } from 'node:async_hooks';
import { expect } from 'chai';
import { current, withLockedTransaction, withTransaction } from 'locked-transactional';
import { Barrier } from '../support/race';
import { uniqueKey, useStack } from '../support/stack';
import { loadRecipe, recipeSql } from './page';

type Task = () => Promise<unknown>;

/** Starts each task from the end of the one before. */
class SerialQueue {
  readonly #waiting: (() => void)[] = [];

  add(task: Task): Promise<unknown> {
    return new Promise((resolve) => {
      const next = () => (this.#waiting.shift(), this.#waiting[0]?.());
      const start = () => resolve(Promise.resolve(task()).finally(next));
      if (this.#waiting.push(start) === 1) start();
    });
  }
}

describe('The recipe for a shared queue', () => {
  useStack({ orm: 'typeorm', dialect: 'postgres' });

  /** Whose key the second caller's task runs under. */
  async function ownerOfSecondTask(enqueue: (queue: SerialQueue, task: Task) => Promise<unknown>) {
    const [queue, barrier, firstKey, secondKey] = [new SerialQueue(), new Barrier(), uniqueKey(), uniqueKey()];
    const first = withLockedTransaction(firstKey, () => enqueue(queue, barrier.pass));
    await barrier.reached;
    const key = await withLockedTransaction(secondKey, () => {
      // Like a Prisma query, it runs only when it is awaited.
      const lazy = { then: (resolve: (key: unknown) => void) => resolve(current()?.keys[0]) };
      const seen = enqueue(queue, () => lazy as unknown as Promise<unknown>);
      barrier.open();
      return seen;
    });
    await first;
    return { [firstKey]: 'first', [secondKey]: 'second' }[String(key)];
  }

  it("runs a task under its own caller's key, which the queue alone does not", async () => {
    const { enqueue } = loadRecipe<{ enqueue: Parameters<typeof ownerOfSecondTask>[0] }>('A shared in-process queue');
    expect(await ownerOfSecondTask(enqueue)).to.equal('second');
    expect(await ownerOfSecondTask((queue, task) => queue.add(task))).to.equal('first');
  });
});

for (const orm of ['TypeORM', 'Prisma']) {
  describe(`The recipe for row-level security, on ${orm}`, () => {
    const stack = useStack<{ dataSource?: object; prisma?: object }>({ orm: orm.toLowerCase(), dialect: 'postgres' });

    it("shows the application's role only the caller's rows", async () => {
      for (const sql of recipeSql('Row-level security')) await stack.query(sql);
      try {
        await stack.query("INSERT INTO recipe_note VALUES ('a', 'of a'), ('b', 'of b')");
        const { dataSource, prisma } = stack;
        type Exports = { tenant: AsyncLocalStorage<string> };
        const { tenant } = loadRecipe<Exports>(`The tenant on ${orm}`, { dataSource, prisma });
        const read = () =>
          withTransaction(async () => {
            await stack.query('SET LOCAL ROLE recipe_app');
            return (await stack.query('SELECT body FROM recipe_note')).map(({ body }) => body);
          });
        const seen = [await tenant.run('a', read), await tenant.run('b', read), await read()];
        expect(seen).to.deep.equal([['of a'], ['of b'], []]);
      } finally {
        await stack.query('DROP TABLE recipe_note');
        await stack.query('DROP ROLE recipe_app');
      }
    });
  });
}
