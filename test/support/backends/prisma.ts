import { prismaDatabase } from 'locked-transactional/prisma';
import { createClient, unprepared, type ClientOptions } from '../prisma/client';
import { COUNTER_TABLE, type Backend, type BackendOptions } from './backend';

export type PrismaBackend = Backend & { prisma: ReturnType<typeof createClient> };

const GIVES_ROWS = /^\s*(SELECT|SHOW|WITH|PRAGMA)\b|\bRETURNING\b/i;
/** Prisma cannot read a column of type void. */
const GIVES_VOID = /^\s*SELECT (pg_sleep|pg_advisory_(xact_)?lock)\(/i;
const MYSQL_CANNOT_PREPARE = /^(CREATE PROCEDURE|SAVEPOINT|ROLLBACK TO|RELEASE|SIGNAL|START|USE)\b/i;

export async function open(options: BackendOptions, variant: Partial<ClientOptions> = {}): Promise<PrismaBackend> {
  const prisma = createClient({ major: 7, ...options, ...variant });
  // Obtained before the adapter exists, as an application's often are.
  const { counter } = prisma;
  const database = prismaDatabase(prisma, { guard: options.guard });
  if (options.dialect === 'sqlite') await prisma.$queryRawUnsafe('PRAGMA journal_mode = WAL');
  await prisma.$executeRawUnsafe(COUNTER_TABLE);
  const query = async (sql: string) =>
    GIVES_ROWS.test(sql) && !GIVES_VOID.test(sql)
      ? prisma.$queryRawUnsafe(sql)
      : prisma.$executeRawUnsafe(sql).then(() => []);
  return {
    prisma: database.client,
    database,
    rows: {
      insert: async (id, value) => counter.createMany({ data: { id, value } }),
      update: async (id, value) => database.client.counter.updateMany({ where: { id }, data: { value } }),
      read: async (id) => (await counter.findUnique({ where: { id } }))?.value,
    },
    transaction: (work) => database.client.$transaction(work),
    query: (sql) =>
      options.dialect === 'mysql' && MYSQL_CANNOT_PREPARE.test(sql) ? unprepared.run(true, query, sql) : query(sql),
    close: () => prisma.$disconnect(),
  };
}
