import { expect } from 'chai';
import { withLockedTransaction } from 'locked-transactional';
import { answerTo } from '../../support/faults/scene';
import { Barrier } from '../../support/race';
import { uniqueKey } from '../../support/stack';
import { describePrisma, row, undone, type Prisma } from './scene';

type Task = () => PromiseLike<unknown>;

describePrisma('a query that an extension leaves to another caller', (scene) => {
  /** A `count` in a transaction that rolls back starts the queued `create`, as the task before it in a queue would. */
  async function createBehindQueue(caller: (create: Task) => PromiseLike<unknown>, wrap = (send: Task) => send()) {
    const queued = new Barrier();
    let runNext!: () => PromiseLike<unknown>;
    const create = ({ args, query }: Prisma) =>
      new Promise((resolve, reject) => {
        runNext = () => wrap(() => query(args)).then(resolve, reject);
        void queued.pass();
      });
    const count = async ({ args, query }: Prisma) => (await runNext(), query(args));
    const prisma = scene.prisma.$extends({ query: { counter: { create, count } } });
    const id = uniqueKey();
    const answer = answerTo(Promise.resolve(caller(() => prisma.counter.create(row(id)))));
    await queued.reached;
    await undone(() => prisma.counter.count());
    queued.open();
    return [await answer, await scene.isStored(id)];
  }

  it("stays in its own caller's transaction", async () => {
    expect(await createBehindQueue((create) => withLockedTransaction(uniqueKey(), create))).to.eql(['done', true]);
  });

  it('stays outside any transaction, if its caller has none', async () => {
    expect(await createBehindQueue((create) => create())).to.eql(['done', true]);
  });

  it("is refused if the extension has made a call in that other caller's transaction", async () => {
    const lock = (send: Task) => withLockedTransaction(uniqueKey(), send);
    expect(await createBehindQueue((create) => create(), lock)).to.eql(['PropagationError', false]);
  });
});
