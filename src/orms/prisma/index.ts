import type { Database } from '../../contracts/database';
import { guardOption } from '../base/options';
import { PrismaAdapter } from './adapter';
import { baseOf } from './internals';

/** The options of `prismaDatabase`. */
export interface PrismaDatabaseOptions {
  /** `false` takes no lock in the database, which leaves a lock as strong as its lease. Default `true`. */
  guard?: boolean | undefined;
}

/** What `prismaDatabase` returns, for the `database` of `configure`. */
export interface PrismaDatabase<Client> extends Database {
  /** The client that was given, with its types and extensions. Its queries join the current transaction. */
  readonly client: Client;
}

/** Makes a Prisma 6 or 7 client, its delegates and its extended clients join the current transaction. */
export function prismaDatabase<Client extends { $connect(): unknown; $transaction: unknown }>(
  client: Client,
  options?: PrismaDatabaseOptions,
): PrismaDatabase<Client> {
  const base = baseOf(client);
  if (!base) {
    throw new TypeError(
      'prismaDatabase takes a client of Prisma 6 or 7, such as new PrismaClient({ adapter }) or the result of its ' +
        '$extends(), and not the tx of a transaction.',
    );
  }
  if (Number.parseInt(base._clientVersion) < 6) {
    throw new TypeError(
      `prismaDatabase needs Prisma 6.19 or later, and this is ${base._clientVersion}. Upgrade Prisma.`,
    );
  }
  return new PrismaAdapter(client, base, guardOption('prismaDatabase', base, options));
}
