import { expect } from 'chai';
import { withLockedTransaction, withTransaction } from 'locked-transactional';
import {
  addTransactionalDataSource,
  deleteDataSourceByName,
  initializeTransactionalContext,
  runInTransaction,
} from 'locked-transactional/typeorm-transactional';
import { dataSourceOf } from '../../engine/invariant/support/own-connection';
import { useApp } from '../../orms/typeorm/app';
import { Author, Book } from '../../orms/typeorm/entities';
import { answerTo } from '../../support/faults/scene';
import { Barrier, describeRaces, increment, newCounter, SERVERS } from '../../support/race';

const TITLE = 'an inner dataSource.transaction() that outlives its parent';

describeRaces(TITLE, { orm: 'typeorm', dialects: SERVERS, redis: false }, (stack) => {
  before(() => (initializeTransactionalContext(), void addTransactionalDataSource(dataSourceOf(stack))));
  after(() => deleteDataSourceByName('default'));

  /** Once the parent has ended, returns the function that runs the work in the callback, and gives its answer. */
  async function outlive(key: string, work: () => Promise<unknown>): Promise<() => Promise<string>> {
    const barrier = new Barrier();
    let answer!: Promise<string>;
    let child!: Promise<string>;
    const callback = () => (answer = answerTo(barrier.pass().then(work)));
    await withLockedTransaction(key, () =>
      runInTransaction(() => ((child = answerTo(dataSourceOf(stack).transaction(callback))), barrier.reached)),
    );
    return () => (barrier.open(), child.then(() => answer));
  }

  it('re-enters the key that it kept', async () => {
    const key = await newCounter(stack);
    const goOn = await outlive(key, () => withLockedTransaction({ key, waitMs: 500 }, () => increment(stack, key)));
    expect([await goOn(), await stack.rows.read(key)]).to.deep.equal(['done', 1]);
  });

  for (const propagation of [undefined, 'REQUIRES_NEW'] as const) {
    it(`stores nothing through ${propagation ?? 'a repository'} after its key is lost`, async () => {
      const key = await newCounter(stack);
      const write = () => stack.rows.update(key, 9);
      const goOn = await outlive(key, () => (propagation ? withTransaction({ propagation }, write) : write()));
      await stack.handle.evict(key);
      await withLockedTransaction(key, () => increment(stack, key));
      expect([await goOn(), await stack.rows.read(key)]).to.deep.equal(['LockLostError', 1]);
    });
  }
});

describe('an entity from the manager of an inner dataSource.transaction()', () => {
  const app = useApp('postgres');
  before(() => (initializeTransactionalContext(), void addTransactionalDataSource(app.dataSource)));
  after(() => deleteDataSourceByName('default'));

  it('loads its lazy relation in that transaction', async () => {
    const { id } = await app.authors.save({ name: 'a' });
    const books = await runInTransaction(() =>
      app.dataSource.transaction(async (manager) => {
        await manager.insert(Book, { title: 'uncommitted', author: { id } });
        return (await manager.findOneByOrFail(Author, { id })).books;
      }),
    );
    expect(books.map(({ title }) => title)).to.deep.equal(['uncommitted']);
  });
});
