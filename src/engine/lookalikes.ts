// Settings do not prove which database they lead to: a pooler may route by user name, and a host has many names.
import type { Database } from '../contracts/database';
import { isSameDatabase, noteVerdict, verdictOn } from '../locks/guard';
import type { Wait } from '../support/promises';
import { configurations } from './configuration';
import type { Context } from './context';
import { Session } from './transaction/session';

/** Gives the answer of `control.describeServer` on a connection of the database. */
type AskOwn = () => Promise<string | undefined>;

const comparing = new WeakMap<Database, Promise<unknown>>();

/** Asks the servers, once for each pair, whether a transaction or a guard around the code is in this database. */
export function compareLookalikes(database: Database, caller: Context | undefined, askOwn: AskOwn): Wait {
  const other =
    caller && configurations.size > 1 ? sessionsAround(caller).find((each) => isUnsettled(database, each)) : undefined;
  if (!other) return undefined;
  const underWay =
    comparing.get(database) ?? compare(database, other, askOwn).finally(() => comparing.delete(database));
  comparing.set(database, underWay);
  return underWay.then(() => compareLookalikes(database, caller, askOwn));
}

function sessionsAround(caller: Context): Session[] {
  const guards = caller.relied.map((grant) => grant.findGuard()).filter((guard) => guard instanceof Session);
  return [...guards, ...caller.transactions().map(({ transaction }) => transaction.session)];
}

function isUnsettled(database: Database, { database: other, control }: Session): boolean {
  if (verdictOn(database, other) !== undefined || !control.describeServer || database.singleConnection) return false;
  const [own, others] = [database, other].map(({ address }) => address?.slice(address.lastIndexOf('/') + 1));
  return !own || !others || own === others;
}

async function compare(database: Database, other: Session, askOwn: AskOwn): Promise<void> {
  // To take two databases for one would leave the second without its guard.
  const unlessNeeded = (error: unknown): [] => {
    if (isSameDatabase(database, other.database)) throw error;
    return [];
  };
  const [own, others] = await Promise.all([askOwn(), other.control.describeServer?.()]).catch(unlessNeeded);
  noteVerdict(database, other.database, own ? own === others : isSameDatabase(database, other.database));
}
