import { expect } from 'chai';
import { detach, withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import { createClient, driverAdapter, generated } from '../../support/prisma/client';
import { uniqueKey } from '../../support/stack';
import { describePrisma, failureOf, row, undone, type Prisma } from './scene';

const WRITES: Record<string, (prisma: Prisma, id: string) => PromiseLike<unknown>> = {
  'a model': (prisma, id) => prisma.counter.create(row(id)),
  $executeRaw: (prisma, id) => prisma.$executeRaw`INSERT INTO counter VALUES (${id}, 1)`,
  $executeRawUnsafe: (prisma, id) => prisma.$executeRawUnsafe(`INSERT INTO counter VALUES ('${id}', 1)`),
  $queryRaw: (prisma, id) => prisma.$queryRaw`INSERT INTO counter VALUES (${id}, 1)`,
  'a batch': (prisma, id) => prisma.$transaction([prisma.counter.create(row(id))]),
  "a callback's tx": (prisma, id) => prisma.$transaction((tx: Prisma) => tx.counter.create(row(id))),
  'a client extended afterwards': (prisma, id) => prisma.$extends({}).counter.create(row(id)),
  'a model extension': (prisma, id) => {
    const counter = {
      add(this: Prisma) {
        return this.create(row(id));
      },
    };
    return prisma.$extends({ model: { counter } }).counter.add();
  },
  'a client extension that closes over its parent': (prisma, id) =>
    prisma.$extends({ client: { $add: () => prisma.counter.create(row(id)) } }).$add(),
  "a query extension's own query": (prisma, id) => {
    const count = async ({ args, query }: Prisma) => (await prisma.counter.create(row(id)), query(args));
    return prisma.$extends({ query: { author: { count } } }).author.count();
  },
  'a query extension that wraps its query in a batch': (prisma, id) => {
    const create = ({ args, query }: Prisma) => prisma.$transaction([prisma.$queryRaw`SELECT 1`, query(args)]);
    return prisma.$extends({ query: { counter: { create } } }).counter.create(row(id));
  },
};

describePrisma('what joins', (scene) => {
  for (const [name, write] of Object.entries(WRITES)) {
    it(`${name} joins the transaction, and works outside one`, async () => {
      const [dropped, kept, alone] = [uniqueKey(), uniqueKey(), uniqueKey()];
      await undone(() => write(scene.prisma, dropped));
      await withTransaction(() => write(scene.prisma, kept));
      await write(scene.prisma, alone);
      expect(await Promise.all([dropped, kept, alone].map(scene.isStored))).to.eql([false, true, true]);
    });
  }

  it('routes nested writes and the fluent API', async () => {
    const { prisma, observer } = scene;
    const id = uniqueKey();
    await undone(async () => {
      await prisma.author.create({ data: { id, books: { create: { id } } } });
      expect(await prisma.author.findUnique({ where: { id } }).books()).to.eql([{ id, authorId: id }]);
    });
    expect(await observer.book.count({ where: { id } })).to.equal(0);
  });

  it('runs a lazy promise where it is awaited, and never if it is not', async () => {
    const [awaited, forgotten] = [uniqueKey(), uniqueKey()];
    const lazy = scene.prisma.counter.create(row(awaited));
    await undone(() => lazy);
    await withTransaction(() => void scene.prisma.counter.create(row(forgotten)));
    expect(await Promise.all([awaited, forgotten].map(scene.isStored))).to.eql([false, false]);
  });

  it('keeps a query that detach() returns unawaited out of the transaction', async () => {
    const id = uniqueKey();
    await undone(async () => void (await detach(() => scene.prisma.counter.create(row(id)))));
    expect(await scene.isStored(id)).to.equal(true);
  });

  it('routes a tx that was kept past its commit into the current transaction', async () => {
    const id = uniqueKey();
    const { counter } = await scene.prisma.$transaction(async (tx: Prisma) => ({ counter: tx.counter }));
    await undone(() => counter.create(row(id)));
    expect(await scene.isStored(id)).to.equal(false);
  });

  it("keeps one tick's findUnique calls in their own transactions", async () => {
    const id = uniqueKey();
    const find = async () => scene.prisma.counter.findUnique({ where: { id } });
    await undone(async () => {
      await scene.prisma.counter.create(row(id));
      expect(await Promise.all([find(), detach(find), find()])).to.eql([row(id).data, null, row(id).data]);
    });
  });

  it('keeps result extensions, and routes the client beneath an extended one', async () => {
    const base = createClient(scene.options);
    const twice = { needs: { value: true }, compute: ({ value }: Prisma) => value * 2 };
    const prisma = scene.use(base.$extends({ result: { counter: { twice } } }));
    const id = uniqueKey();
    await undone(async () => {
      await base.counter.create(row(id));
      expect((await prisma.$transaction((tx: Prisma) => tx.counter.findUnique({ where: { id } }))).twice).to.equal(2);
    });
    expect(await scene.isStored(id)).to.equal(false);
  });

  it('shows an extension that there is a transaction or a lock, as one for read replicas asks', async () => {
    const count = ({ args, query, __internalParams }: Prisma) =>
      __internalParams.transaction ? query(args) : 'from the replica';
    const prisma = scene.prisma.$extends({ query: { counter: { count } } });
    const read = async () => prisma.counter.count({ where: { id: uniqueKey() } });
    const locked = [await withLockedTransaction(uniqueKey(), read), await withLock(uniqueKey(), read)];
    expect([await read(), locked]).to.eql(['from the replica', [0, 0]]);
  });

  it('routes a service that extends PrismaClient', async () => {
    class PrismaService extends generated(scene.options).PrismaClient {
      readonly value = 1;
      constructor() {
        super({ adapter: driverAdapter(scene.options) });
      }
      add(id: string) {
        return this.counter.create({ data: { id, value: this.value } });
      }
    }
    const service = scene.use(new PrismaService());
    const [dropped, kept] = [uniqueKey(), uniqueKey()];
    await undone(() => service.add(dropped));
    await withLockedTransaction(kept, () => service.add(kept));
    expect(await Promise.all([dropped, kept].map(scene.isStored))).to.eql([false, true]);
  });

  it('leaves another client outside', async () => {
    const id = uniqueKey();
    await undone(() => scene.observer.counter.create(row(id)));
    expect(await scene.isStored(id)).to.equal(true);
  });

  it("passes Prisma's errors on unchanged", async () => {
    const id = uniqueKey();
    await scene.prisma.counter.create(row(id));
    const error = await failureOf(withLockedTransaction(id, () => scene.prisma.counter.create(row(id))));
    expect(error).to.be.instanceOf(generated(scene.options).Prisma.PrismaClientKnownRequestError);
    expect(error.code).to.equal('P2002');
  });
});
