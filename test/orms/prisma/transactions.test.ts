import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'chai';
import { afterCommit, detach, withLockedTransaction, withTransaction } from 'locked-transactional';
import { answerTo } from '../../support/faults/scene';
import { createClient } from '../../support/prisma/client';
import { queued } from '../../support/race';
import { uniqueKey } from '../../support/stack';
import { describePrisma, failureOf, isLocked, row, Undo, type Prisma } from './scene';

describePrisma('$transaction', (scene) => {
  it('keeps a lock that is taken inside it until it has committed', async () => {
    const key = uniqueKey();
    const seen: boolean[] = [];
    await scene.prisma.$transaction(async () => {
      await withLockedTransaction(key, () => scene.prisma.counter.create(row(key)));
      afterCommit(async () => seen.push(await isLocked(key), await scene.isStored(key)));
      seen.push(await isLocked(key), await scene.isStored(key));
    });
    expect(seen).to.eql([true, false, false, true]);
  });

  it('undoes a failed batch alone, and returns the results of another in order', async () => {
    const { prisma } = scene;
    const [first, second] = [uniqueKey(), uniqueKey()];
    await withTransaction(async () => {
      const results = await prisma.$transaction([
        prisma.counter.create(row(first)),
        prisma.counter.count({ where: { id: first } }),
      ]);
      expect(results).to.eql([row(first).data, 1]);
      const error = await failureOf(
        prisma.$transaction([prisma.counter.create(row(second)), prisma.counter.create(row(first))]),
      );
      expect(error.code).to.equal('P2002');
    });
    expect(await Promise.all([first, second].map(scene.isStored))).to.eql([true, false]);
  });

  it('sends a query again that a failed batch has undone', async () => {
    const { prisma } = scene;
    const id = uniqueKey();
    await withLockedTransaction(id, async () => {
      const create = prisma.counter.create(row(id));
      await failureOf(prisma.$transaction([create, prisma.counter.create(row(id))]));
      await prisma.$transaction([create]);
    });
    expect(await scene.isStored(id)).to.equal(true);
  });

  it("binds the callback's tx, also where the context is lost", async () => {
    const id = uniqueKey();
    const work = async (tx: Prisma) => {
      await detach(async () => tx.counter.create(row(id)));
      throw new Undo();
    };
    expect(await failureOf(scene.prisma.$transaction(work))).to.be.instanceOf(Undo);
    expect(await scene.isStored(id)).to.equal(false);
  });

  it('refuses a query on the tx of a transaction that has rolled back', async () => {
    let late: Prisma;
    await failureOf(scene.prisma.$transaction((tx: Prisma) => ((late = tx), Promise.reject(new Undo()))));
    expect((await failureOf(late.counter.count())).name).to.equal('TransactionEndedError');
  });

  if (scene.options.major === 7) {
    it('makes savepoints of both forms on a tx', async () => {
      const [kept, nested, batched] = [uniqueKey(), uniqueKey(), uniqueKey()];
      await scene.prisma.$transaction(async (tx: Prisma) => {
        await tx.counter.create(row(kept));
        const failing = (inner: Prisma) => inner.counter.create(row(nested)).then(() => Promise.reject(new Undo()));
        expect(await failureOf(tx.$transaction(failing))).to.be.instanceOf(Undo);
        const batch = [tx.counter.create(row(batched)), tx.counter.create(row(kept))];
        expect((await failureOf(tx.$transaction(batch))).code).to.equal('P2002');
      });
      expect(await Promise.all([kept, nested, batched].map(scene.isStored))).to.eql([true, false, false]);
    });
  }

  it("takes its isolationLevel from the call, or else from the client's options", async () => {
    const seesLaterCommit = async (tx: Prisma) => {
      const id = uniqueKey();
      await tx.counter.count({ where: { id } });
      await scene.observer.counter.create(row(id));
      return (await tx.counter.count({ where: { id } })) === 1;
    };
    for (const [isolationLevel, sees] of [
      ['ReadCommitted', true],
      ['RepeatableRead', false],
    ] as const) {
      expect(await scene.open().$transaction(seesLaterCommit, { isolationLevel })).to.equal(sees);
      const prisma = scene.open({}, { transactionOptions: { isolationLevel } });
      expect(await withTransaction(() => seesLaterCommit(prisma))).to.equal(sees);
    }
  });

  it("obeys a timeout of the call or of the client's options", async () => {
    const id = uniqueKey();
    const hang = (tx: Prisma) => tx.counter.create(row(id)).then(() => new Promise(() => {}));
    expect((await failureOf(scene.prisma.$transaction(hang, { timeout: 200 }))).name).to.equal(
      'TransactionTimeoutError',
    );
    const limited = scene.open({}, { transactionOptions: { timeout: 200 } });
    expect((await failureOf(limited.$transaction(hang))).name).to.equal('TransactionTimeoutError');
    expect(await scene.isStored(id)).to.equal(false);
  });

  it('obeys maxWait', async () => {
    const prisma = scene.open({ poolSize: 1 });
    const second = () => failureOf(prisma.$transaction(async () => {}, { maxWait: 50 }));
    const error = await withTransaction({ timeoutMs: 3000 }, () => detach(second));
    expect(error.name).to.equal('LockTimeoutError');
  });

  it("never cuts a call short by the client's limits", async () => {
    const prisma = scene.open({ poolSize: 1 }, { transactionOptions: { maxWait: 20, timeout: 20 } });
    const ids = [uniqueKey(), uniqueKey()];
    const slow = (id: string) =>
      withLockedTransaction({ key: id, waitMs: 30_000 }, () => sleep(150).then(() => prisma.counter.create(row(id))));
    await Promise.all(ids.map(slow));
    expect(await Promise.all(ids.map(scene.isStored))).to.eql([true, true]);
  });

  it('names an option that makes no sense', async () => {
    const error = await failureOf(scene.prisma.$transaction(async () => {}, { isolationLevel: 'SERIALIZABLE' }));
    expect(error.message).to.match(/isolationLevel must be one of .*Serializable/);
  });

  it('refuses a locked write in a transaction that began before configure()', async () => {
    const client = createClient(scene.options);
    const key = uniqueKey();
    const work = (tx: Prisma) => (scene.use(client), withLockedTransaction(key, () => tx.counter.create(row(key))));
    expect((await failureOf(client.$transaction(work, { timeout: 30_000 }))).name).to.equal('PropagationError');
    expect(await scene.isStored(key)).to.equal(false);
  });

  it('refuses a locked read there, unless it is known to be fresh', async () => {
    const readAt = (isolationLevel: string) => {
      const client = createClient(scene.options);
      const work = (tx: Prisma) => (scene.use(client), withLockedTransaction(uniqueKey(), () => tx.counter.count()));
      return answerTo(client.$transaction(work, { timeout: 30_000, isolationLevel }));
    };
    const isTold = scene.options.dialect === 'postgres';
    expect(await readAt('Serializable')).to.equal('StaleSnapshotError');
    if (isTold) expect(await readAt('ReadCommitted')).to.equal('done');
  });
});

describePrisma('a create() in the child of a batch member', (scene) => {
  const withAuthor = (author: object) => ({ data: { id: uniqueKey(), author } });
  const argumentsFor = {
    'select of columns': () => ({ select: { id: true } }),
    'a nested create': () => withAuthor({ create: { id: uniqueKey() } }),
    'a value that refers to itself': () => {
      const json = uniqueKey();
      const id = new (class {
        self = this;
        toJSON = () => json;
      })();
      return withAuthor({ create: { id } });
    },
    'select of a relation': () => ({ select: { author: true } }),
    include: () => ({ include: { author: true } }),
    connect: (id: string) => withAuthor({ connect: { id } }),
    'connect in an object with no prototype': (id: string) =>
      withAuthor(Object.assign(Object.create(null), { connect: { id } })),
    connectOrCreate: (id: string) => withAuthor({ connectOrCreate: { where: { id }, create: { id } } }),
  };
  for (const [name, more] of Object.entries(argumentsFor)) {
    const reads = !['select of columns', 'a nested create', 'a value that refers to itself'].includes(name);
    it(`${reads ? 'is' : 'is not'} a read with ${name}`, async () => {
      const { prisma } = scene;
      const key = uniqueKey();
      await prisma.author.create({ data: { id: key } });
      const child = () => prisma.book.create({ data: { id: uniqueKey(), authorId: key }, ...more(key) });
      const members = await queued<unknown>(key, [
        async () => {},
        () => withTransaction({ propagation: 'REQUIRES_NEW' }, child),
      ]);
      const answers = await Promise.all(
        members.map((member) =>
          member.then(
            () => 'done',
            (error) => error.name,
          ),
        ),
      );
      expect(answers).to.eql(['done', reads ? 'PropagationError' : 'done']);
    });
  }
});
