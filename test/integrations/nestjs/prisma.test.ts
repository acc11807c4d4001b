import { Injectable, Module } from '@nestjs/common';
import { expect } from 'chai';
import { LockedTransactional } from 'locked-transactional';
import { LockedTransactionalModule } from 'locked-transactional/nestjs';
import { prismaDatabase } from 'locked-transactional/prisma';
import { race } from 'locked-transactional/testing';
import { COUNTER_TABLE } from '../../support/backends/backend';
import { createClient } from '../../support/prisma/client';
import { urlOf } from '../../support/shared-servers';
import { newId, startApp } from './module/app';

@Injectable()
class PrismaService {
  static url: string;
  readonly database = prismaDatabase(
    createClient({ major: 7, dialect: 'postgres', url: PrismaService.url, poolSize: 5 }),
  );
  readonly client = this.database.client;

  onApplicationShutdown() {
    return this.client.$disconnect();
  }
}

@Module({ providers: [PrismaService], exports: [PrismaService] })
class PrismaModule {}

@Injectable()
class Counters {
  constructor(private readonly prisma: PrismaService) {}

  @LockedTransactional('counter:{0}')
  async add(id: string, fail: boolean) {
    const { counter } = this.prisma.client;
    const { value } = await counter.findUnique({ where: { id } });
    await counter.updateMany({ where: { id }, data: { value: value + 1 } });
    if (fail) throw new Error('no');
  }
}

describe('LockedTransactionalModule with a Prisma service', () => {
  it('loses no update, and undoes the calls that throw', async () => {
    PrismaService.url = await urlOf('postgres');
    const locks = LockedTransactionalModule.forRootAsync({
      imports: [PrismaModule],
      inject: [PrismaService],
      useFactory: ({ database }: PrismaService) => ({ database, defaults: { waitMs: 30_000 } }),
    });
    const app = await startApp({ imports: [PrismaModule, locks], providers: [Counters] });
    try {
      const [{ client }, id] = [app.get(PrismaService), newId()];
      await client.$executeRawUnsafe(COUNTER_TABLE);
      await client.counter.createMany({ data: { id, value: 0 } });
      await race(10, (index) => app.get(Counters).add(id, index < 3));
      expect(await client.counter.findUnique({ where: { id } })).to.include({ value: 7 });
    } finally {
      await app.close();
    }
  });
});
