import { expect } from 'chai';
import { withLockedTransaction, withTransaction } from 'locked-transactional';
import { prismaDatabase } from 'locked-transactional/prisma';
import { createClient } from '../../support/prisma/client';
import { uniqueKey } from '../../support/stack';
import { describePrisma, failureOf, row, Undo, undone, type Prisma } from './scene';

describePrisma('prismaDatabase', (scene) => {
  it('refuses what is not a whole client, and an unknown option', async () => {
    const tx = await scene.prisma.$transaction(async (tx: Prisma) => ({ tx }));
    for (const given of [undefined, {}, 'postgres://', tx.tx]) {
      expect(() => prismaDatabase(given)).to.throw(TypeError, /takes a client of Prisma 6 or 7/);
    }
    expect(() => prismaDatabase(scene.prisma, { gaurd: false } as object)).to.throw(TypeError, /unknown option .gaurd/);
  });
});

describePrisma(
  'a client with no guard',
  (scene) => {
    const open = (guard: boolean) => scene.use(createClient({ ...scene.options, foreignAdapter: true }), { guard });

    it('refuses locked calls, and runs plain transactions', async () => {
      const prisma = open(true);
      const id = uniqueKey();
      const error = await failureOf(withLockedTransaction(id, () => prisma.counter.create(row(id))));
      expect(error.message).to.contain('prismaDatabase(client, { guard: false })');
      await undone(() => prisma.counter.create(row(id)));
      expect(await scene.isStored(id)).to.equal(false);
    });

    it('runs locked calls with savepoints and a chosen level after { guard: false }', async () => {
      const prisma = open(false);
      const [kept, released, dropped, later] = [uniqueKey(), uniqueKey(), uniqueKey(), uniqueKey()];
      const nested = (work: () => Promise<unknown>) => withTransaction({ propagation: 'NESTED' }, work);
      await withLockedTransaction({ key: kept, isolation: 'READ COMMITTED' }, async () => {
        await prisma.counter.create(row(kept));
        await nested(() => prisma.counter.create(row(released)));
        await failureOf(nested(() => prisma.counter.create(row(dropped)).then(() => Promise.reject(new Undo()))));
        expect(await prisma.counter.count({ where: { id: later } })).to.equal(0);
        await scene.observer.counter.create(row(later));
        expect(await prisma.counter.count({ where: { id: later } })).to.equal(1);
      });
      expect(await Promise.all([kept, released, dropped].map(scene.isStored))).to.eql([true, true, false]);
    });
  },
  ['mariadb', 'mysql'],
);
