import { AsyncResource } from 'node:async_hooks';
import { expect } from 'chai';
import { detach, withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import { answerTo } from '../../support/faults/scene';
import { Barrier } from '../../support/race';
import { uniqueKey } from '../../support/stack';
import { describePrisma, failureOf, row, Undo, undone, type Prisma } from './scene';

type Task = () => PromiseLike<unknown>;
type Wrap = (send: Task) => PromiseLike<unknown>;

const plain: Wrap = (send) => send();
const lock: Wrap = (send) => withLockedTransaction({ key: uniqueKey(), allowStaleSnapshot: true }, send);

/** Where a lock is taken, from the outside in. */
type Locks = Partial<Record<'caller' | 'earlierExtension' | 'beforeQueue' | 'behindQueue', Wrap>>;

describePrisma('a query that an extension leaves to another caller', (scene) => {
  /** A transaction that rolls back starts the queued `create`, as the task before it in a queue would. */
  async function createBehindQueue(locks: Locks, startedBy: 'a query' | 'other work' = 'a query') {
    const { caller = plain, earlierExtension = plain, beforeQueue = plain, behindQueue = plain } = locks;
    const [queued, begun] = [new Barrier(), new Barrier()];
    let runNext!: Task;
    const enqueue: Wrap = (task) =>
      new Promise((resolve, reject) => {
        runNext = () => task().then(resolve, reject);
        void queued.pass();
      });
    const create = ({ args, query }: Prisma) => beforeQueue(() => enqueue(() => behindQueue(() => query(args))));
    const count = async ({ args, query }: Prisma) => (await query(args), runNext());
    const prisma = scene.prisma
      .$extends({ query: { counter: { create: ({ args, query }: Prisma) => earlierExtension(() => query(args)) } } })
      .$extends({ query: { counter: { create, count } } });
    const other = undone(() => begun.pass().then(() => (startedBy === 'a query' ? prisma.counter.count() : runNext())));
    await begun.reached;
    const id = uniqueKey();
    const answer = answerTo(Promise.resolve(caller(() => prisma.counter.create(row(id)))));
    await queued.reached;
    begun.open();
    await other;
    queued.open();
    return [await answer, await scene.isStored(id)];
  }

  for (const locks of [{}, { caller: lock }, { earlierExtension: lock }]) {
    const where = `with a lock in: ${Object.keys(locks)[0] ?? 'nothing'}`;
    it(`keeps its own context behind a query, ${where}`, async () => {
      expect(await createBehindQueue(locks)).to.eql(['done', true]);
    });

    it(`is refused in an older transaction that runs it as a worker would, ${where}`, async () => {
      expect(await createBehindQueue(locks, 'other work')).to.eql(['PropagationError', false]);
    });
  }

  for (const locks of [{ beforeQueue: lock }, { behindQueue: lock }]) {
    it(`is refused if the same extension has a lock: ${Object.keys(locks)[0]}`, async () => {
      expect(await createBehindQueue(locks)).to.eql(['PropagationError', false]);
    });
  }

  /** Its `create` waits until `resume` is called. */
  function pausedClient() {
    const queued = new Barrier();
    let resume!: Task;
    const create = ({ args, query }: Prisma) =>
      new Promise((resolve, reject) => ((resume = () => query(args).then(resolve, reject)), void queued.pass()));
    return { prisma: scene.prisma.$extends({ query: { counter: { create } } }), queued, resume: () => resume() };
  }

  for (const resumedBy of ['its own call', 'no call']) {
    it(`stays in its transaction if ${resumedBy} resumes the queue`, async () => {
      const { prisma, queued, resume } = pausedClient();
      const id = uniqueKey();
      await undone(async () => {
        const created = Promise.resolve(prisma.counter.create(row(id)));
        await queued.reached;
        await Promise.all([created, resumedBy === 'no call' ? detach(resume) : resume()]);
      });
      expect(await scene.isStored(id)).to.equal(false);
    });
  }

  it('is refused in a newer transaction that resumes the queue, after its own has rolled back', async () => {
    const { prisma, queued, resume } = pausedClient();
    const id = uniqueKey();
    let answer!: Promise<string>;
    await undone(() => ((answer = answerTo(prisma.counter.create(row(id)))), queued.reached));
    await withTransaction(resume);
    expect([await answer, await scene.isStored(id)]).to.eql(['PropagationError', false]);
  });

  it('may be sent again after the library has given it a transaction of its own', async () => {
    const ids = [uniqueKey(), uniqueKey()];
    const create = async ({ query }: Prisma) => (
      await query(row(ids[0])),
      elsewhere.runInAsyncScope(() => query(row(ids[1])).then())
    );
    const elsewhere = new AsyncResource('queue');
    const prisma = scene.prisma.$extends({ query: { counter: { create } } });
    await withLock({ key: uniqueKey(), guard: true }, () => prisma.counter.create(row('unused')));
    expect(await Promise.all(ids.map(scene.isStored))).to.eql([true, true]);
  });

  it('may get a transaction from its extension behind a queue, if no caller has one', async () => {
    let next: (() => void) | undefined;
    let turns = 0;
    const second = new Barrier();
    const inTurn: Wrap = (task) =>
      turns++ > 0
        ? new Promise((resolve) => ((next = () => resolve(task())), second.open()))
        : second
            .pass()
            .then(task)
            .finally(() => next?.());
    const create = ({ args, query }: Prisma) => inTurn(() => withTransaction(() => query(args)));
    const prisma = scene.prisma.$extends({ query: { counter: { create } } });
    const ids = [uniqueKey(), uniqueKey()];
    await Promise.all(ids.map((id) => prisma.counter.create(row(id))));
    expect(await Promise.all(ids.map(scene.isStored))).to.eql([true, true]);
  });

  for (const [order, first] of [
    ['after', 0],
    ['before', 1],
  ] as const) {
    it(`rolls back with a transaction that one turn of a queue began for it, ${order} the first one's query`, async () => {
      const tasks: (() => void)[] = [];
      const together: Wrap = (task) =>
        new Promise((resolve) => {
          if (tasks.unshift(() => resolve(task())) === 2) tasks.forEach((start) => start());
        });
      const ids = [uniqueKey(), uniqueKey()];
      const [begun, sent] = [new Barrier(), new Barrier()];
      // The second query's context starts both tasks.
      const create = ({ args, query }: Prisma) =>
        together(() =>
          withTransaction(async () => {
            if (args.data.id === ids[first]) begun.open();
            await (args.data.id === ids[first] ? sent : begun).pass();
            await query(args).finally(() => sent.open());
            if (args.data.id === ids[0]) throw new Undo();
          }),
        );
      const prisma = scene.prisma.$extends({ query: { counter: { create } } });
      const answers = await Promise.allSettled(ids.map((id) => prisma.counter.create(row(id))));
      expect(answers.map((answer) => answer.status === 'rejected' && answer.reason instanceof Undo)).to.eql([
        true,
        false,
      ]);
      expect(await Promise.all(ids.map(scene.isStored))).to.eql([false, true]);
    });
  }

  it('is refused after the rollback of the transaction that its task began', async () => {
    const tasks: (() => void)[] = [];
    const together: Wrap = (task) =>
      new Promise((resolve) => tasks.unshift(() => resolve(task())) === 2 && tasks.forEach((start) => start()));
    const rolledBack = new Barrier();
    const late: Promise<string>[] = [];
    const create = ({ args, query }: Prisma) =>
      together(() => undone(async () => void late.push(answerTo(rolledBack.pass().then(() => query(args))))));
    const prisma = scene.prisma.$extends({ query: { counter: { create } } });
    await Promise.all([uniqueKey(), uniqueKey()].map((id) => prisma.counter.create(row(id))));
    rolledBack.open();
    expect(await Promise.all(late)).to.eql(['TransactionEndedError', 'TransactionEndedError']);
  });

  it('goes on if its extension begins a call and then simply returns it', async () => {
    let audit!: Promise<unknown>;
    const create = ({ args, query }: Prisma) => ((audit = withTransaction(() => {})), query(args));
    const id = uniqueKey();
    await scene.prisma.$extends({ query: { counter: { create } } }).counter.create(row(id));
    await audit;
    expect(await scene.isStored(id)).to.equal(true);
  });

  it("is refused in a transaction that another query's extension has begun around the queue", async () => {
    const queued = new Barrier();
    let resume!: Task;
    const create = ({ args, query }: Prisma) =>
      new Promise((resolve, reject) => ((resume = () => query(args).then(resolve, reject)), queued.open()));
    const count = ({ args, query }: Prisma) =>
      withLock(uniqueKey(), () => undone(async () => (await resume(), query(args))));
    const prisma = scene.prisma.$extends({ query: { counter: { create, count } } });
    const id = uniqueKey();
    const answer = answerTo(Promise.resolve(prisma.counter.create(row(id))));
    await queued.pass();
    await prisma.counter.count();
    expect([await answer, await scene.isStored(id)]).to.eql(['PropagationError', false]);
  });
});

describePrisma('a list for $transaction with an element that is no query', (scene) => {
  it('fails in a transaction, and starts none of the others', async () => {
    let started = 0;
    const create = ({ args, query }: Prisma) => ((started += 1), query(args));
    const prisma = scene.prisma.$extends({ query: { counter: { create } } });
    const call = withTransaction(() => prisma.$transaction([prisma.counter.create(row(uniqueKey())), undefined]));
    expect((await failureOf(call)).message).to.include('Prisma Client promises');
    expect(started).to.equal(0);
  });
});
