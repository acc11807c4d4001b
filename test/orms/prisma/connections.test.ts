import { setImmediate } from 'node:timers/promises';
import { expect } from 'chai';
import { withLockedTransaction, withTransaction } from 'locked-transactional';
import { createClient, driverAdapter } from '../../support/prisma/client';
import { startProxy } from '../../support/proxy';
import { uniqueKey } from '../../support/stack';
import { describePrisma, expectDeadlockRetried, failureOf, row, until, type Prisma } from './scene';

const CANCEL_REQUEST = new RegExp(Buffer.from('04d216', 'hex').toString('latin1') + '\\.');

describePrisma('connections', (scene) => {
  const postgres = scene.options.dialect === 'postgres';
  const sessionOf = async (prisma: Prisma) =>
    Number((await prisma.$queryRawUnsafe(`SELECT ${postgres ? 'pg_backend_pid()' : 'CONNECTION_ID()'} AS id`))[0].id);
  const kill = (session: number) =>
    scene.observer.$executeRawUnsafe(postgres ? `SELECT pg_terminate_backend(${session})` : `KILL ${session}`);
  const expectUsable = async (prisma: Prisma, key: string) => {
    await withLockedTransaction(key, () => prisma.counter.create(row(key)));
    expect(await scene.isStored(key)).to.equal(true);
  };

  async function expectRecoveryFromKill(prisma: Prisma) {
    const key = uniqueKey();
    const killed = withLockedTransaction(key, async () => {
      await prisma.counter.create(row(key));
      await kill(await sessionOf(prisma));
      await new Promise(() => {});
    });
    expect((await failureOf(killed)).name).to.equal('LockLostError');
    await expectUsable(prisma, key);
  }

  it('gives LockLostError for a killed session, and its place in the pool back', () =>
    expectRecoveryFromKill(scene.open({ poolSize: 1 })));

  it('does so for a client that had connected already, and leaves its class as it was', async () => {
    const sample = await driverAdapter(scene.options).connect();
    const before = Object.getOwnPropertyDescriptors(Object.getPrototypeOf(sample));
    await sample.dispose();
    const client = createClient({ ...scene.options, poolSize: 1 });
    await client.counter.count();
    scene.use(client);
    await Promise.all([1, 2, 3].map(() => withTransaction(() => client.counter.count())));
    await expectRecoveryFromKill(client);
    expect(Object.getOwnPropertyDescriptors(Object.getPrototypeOf(sample))).to.eql(before);
  });

  it('fails a call whose client is disconnected under it, and works again afterwards', async () => {
    const { prisma } = scene;
    const key = uniqueKey();
    let disconnected: Promise<void> | undefined;
    const cut = withLockedTransaction(key, async () => {
      await prisma.counter.create(row(key));
      await (disconnected = prisma.$disconnect());
    });
    expect((await failureOf(cut)).name).to.equal('LockLostError');
    await disconnected;
    await expectUsable(prisma, key);
  });

  it('lets $disconnect end while a call is still connecting', async () => {
    const { prisma } = scene;
    await prisma.$connect();
    const connecting = withTransaction(() => {}).catch(() => {});
    await setImmediate();
    await prisma.$disconnect();
    await connecting;
    await expectUsable(prisma, uniqueKey());
  });

  it('interrupts a running statement at timeoutMs, with the pool full', async () => {
    const prisma = scene.open({ poolSize: 1 });
    await sessionOf(prisma);
    const key = uniqueKey();
    const sql = `SELECT ${postgres ? 'pg_sleep' : 'SLEEP'}(45)`;
    const slow = withLockedTransaction({ key, timeoutMs: 300 }, () => prisma.$executeRawUnsafe(sql));
    expect((await failureOf(slow)).name).to.equal('TransactionTimeoutError');
    const running = postgres
      ? `SELECT pid FROM pg_stat_activity WHERE state = 'active' AND query = '${sql}'`
      : `SELECT id FROM information_schema.processlist WHERE info = '${sql}'`;
    await until('the statement stops', async () => (await scene.observer.$queryRawUnsafe(running)).length === 0);
    await expectUsable(prisma, key);
  });

  it('retries a deadlock that Prisma reports', () => expectDeadlockRetried(scene.prisma));

  it("logs the library's statements with the user's", async () => {
    const prisma = scene.open({}, { log: [{ level: 'query', emit: 'event' }] });
    // A pool's first guard reads the server's settings.
    await withLockedTransaction(uniqueKey(), () => {});
    const log: string[] = [];
    prisma.$on('query', ({ query }: Prisma) => log.push(query));
    await withLockedTransaction(uniqueKey(), () => prisma.$queryRaw`SELECT 7`);
    expect(log.join('\n')).to.match(/(advisory_xact_lock|GET_LOCK)[^]*SELECT 7[^]*COMMIT/);
    if (postgres) expect(log).to.have.length(3);
    else expect(log.at(-1)).to.contain('RELEASE_LOCK');
  });
});

describePrisma(
  'PostgreSQL',
  (scene) => {
    for (const foreignAdapter of [false, true]) {
      const through = foreignAdapter ? 'another adapter' : 'adapter-pg';

      it(`reports a swallowed SQL error through ${through}, but not one that Prisma raised itself`, async () => {
        const prisma = scene.open({ foreignAdapter });
        const id = uniqueKey();
        const swallow = (failing: () => Promise<unknown>) =>
          withLockedTransaction(id, async () => {
            await prisma.counter.create(row(id));
            await failureOf(failing());
          });
        expect((await failureOf(swallow(() => prisma.counter.create(row(id))))).name).to.equal(
          'UnexpectedRollbackError',
        );
        await swallow(() => prisma.counter.findUniqueOrThrow({ where: { id: uniqueKey() } }));
        expect(await scene.isStored(id)).to.equal(true);
      });

      it(`holds the guard through ${through}, also after a rollback to a savepoint by hand`, async () => {
        const prisma = scene.open({ foreignAdapter });
        const guards = "SELECT 1 AS one FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()";
        await withTransaction(async () => {
          await prisma.$executeRaw`SAVEPOINT mine`;
          await withLockedTransaction(uniqueKey(), () => {});
          await prisma.$executeRaw`ROLLBACK TO SAVEPOINT mine`;
          expect(await prisma.$queryRawUnsafe(guards)).to.have.length(1);
        });
      });
    }

    it('sends no more of a nested write whose cancellation came between two statements', async () => {
      const proxy = await startProxy(scene.options.url);
      const prisma = scene.open({ url: proxy.url });
      const id = uniqueKey();
      const cancelled = proxy.once('up', CANCEL_REQUEST, 'pass');
      void proxy.once('up', /prisma_author/, 'hold-answer');
      const write = () => prisma.author.create({ data: { id, books: { create: { id } } } });
      const failed = failureOf(withLockedTransaction({ key: id, timeoutMs: 500 }, write));
      await cancelled;
      proxy.restore();
      const next = proxy.once('up', /prisma_book|ROLLBACK/, 'pass');
      expect([(await failed).name, /ROLLBACK/.test(await next)]).to.eql(['TransactionTimeoutError', true]);
      await prisma.$disconnect().finally(proxy.close);
    });

    it('keeps the connection after a COMMIT that the server refuses', async () => {
      const prisma = scene.open({ poolSize: 1 });
      const refused = withLockedTransaction(uniqueKey(), async () => {
        await prisma.$executeRaw`CREATE TEMPORARY TABLE deferred (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)`;
        await prisma.$executeRaw`INSERT INTO deferred VALUES (1), (1)`;
      });
      expect((await failureOf(refused)).cause).to.include({ originalCode: '23505' });
      expect(await prisma.$queryRaw`SELECT 1 AS one`).to.eql([{ one: 1 }]);
    });
  },
  ['postgres'],
);
