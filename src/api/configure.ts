import type { Database } from '../contracts/database';
import type { LockStore } from '../contracts/lock-store';
import type { Defaults, LockKey } from '../contracts/options';
import { Configuration, configurations, DEFAULT_NAME } from '../engine/configuration';
import { Context } from '../engine/context';
import { defaultStorage, useStorage, type ContextStorage } from '../engine/storage';
import { DeadlockError, type LockHolder } from '../errors';
import type { LockEventListener } from '../events';
import type { LockStatus } from '../locks/lock-manager';
import { createTables } from '../results/table';
import { callback, checkOptions, count, hasMethods, isRecord, type Rule } from '../support/check-options';
import { claim } from '../support/copies';
import { DEADLOCK_CHECK_MS } from '../support/limits';
import { ignore, settlesWithin } from '../support/promises';
import { tableName } from '../support/table-name';
import { hostFor } from './host';
import { isNamespace, MAX_NAMESPACE_BYTES } from './keys';
import { findHolders } from './on-call';
import { DEFAULTS_RULES } from './option-rules';

/** What `configure` takes. */
export interface Config {
  /** What the `database` option of a call refers to. Default `'default'`. */
  name?: string | undefined;
  /** `typeormDatabase(dataSource)`, `prismaDatabase(client)` or an adapter of your own. */
  database: Database;
  /** `redisLocks(client)`, `redlock(clients)` or a store of your own. Without one, the guard keeps processes apart. */
  locks?: LockStore | undefined;
  defaults?: Defaults | undefined;
  /** Every key becomes `<namespace>:<key>`. Processes exclude each other only if they have the same one. */
  namespace?: string | undefined;
  /** For `idempotencyKey`. Default `'locked_transactional_result'`, and 24 hours. `confirmCommit` uses the table too. */
  idempotency?: { table?: string | undefined; ttlMs?: number | undefined } | undefined;
  /** Awaited in each new transaction and batch member, in its caller's async context, before the method. */
  onBegin?: (() => unknown) | undefined;
  /** Carries the current call, for the whole process. Default: an `AsyncLocalStorage`. */
  storage?: ContextStorage | undefined;
  onEvent?: LockEventListener | undefined;
}

/** What `configure` returns. */
export interface Handle {
  /** The keys that this process holds or waits for. */
  locks(): LockStatus[];
  /** The holders of a key in any process, longest first. Give a semaphore as `semaphore(key, permits)`. */
  inspect(key: LockKey): Promise<LockHolder[]>;
  /** Ends the holders of a key in any process, and gives them. They get `LockLostError` and send no more COMMIT. */
  evict(key: LockKey): Promise<LockHolder[]>;
  /** Makes the table for `idempotencyKey` and `confirmCommit`, unless it is there. Any number of processes may call it. */
  createTables(): Promise<void>;
  /** Refuses new calls, lets holders finish, and frees what the library opened. Your pool and client stay open. */
  close(): Promise<void>;
}

const IDEMPOTENCY_RULES: Record<string, Rule> = {
  table: tableName,
  // No timer waits for it, so it may be longer than other times.
  ttlMs: { expected: 'a whole number of milliseconds from 1', accepts: (value) => count.accepts(value) && Number.isSafeInteger(value) },
};

const CONFIG_RULES: Record<keyof Config, Rule> = {
  name: { expected: 'a non-empty string', accepts: (value) => typeof value === 'string' && value !== '' },
  database: {
    expected: 'an adapter such as typeormDatabase(dataSource) or prismaDatabase(client)',
    accepts: (value) => hasMethods(value, 'attach', 'connect', 'usesGuard'),
  },
  locks: { expected: 'a store such as redisLocks(client)', accepts: (value) => hasMethods(value, 'request') },
  defaults: {
    expected: 'an object of options',
    accepts: isRecord,
    normalize: (value) => checkOptions('configure: defaults', value, DEFAULTS_RULES),
  },
  idempotency: {
    expected: 'an object with table or ttlMs',
    accepts: isRecord,
    normalize: (value) => checkOptions('configure: idempotency', value, IDEMPOTENCY_RULES),
  },
  storage: {
    expected: 'a storage such as clsHookedStorage()',
    accepts: (value) => hasMethods(value, 'run', 'getStore'),
  },
  namespace: {
    expected: `a name of 1 to ${MAX_NAMESPACE_BYTES} bytes, with no missing value in it`,
    accepts: isNamespace,
  },
  onBegin: callback,
  onEvent: callback,
};

const retirements = new WeakMap<Configuration, () => Promise<void>>();

/** Sets the database and the lock store that calls use. Calling it again under the same name replaces them. */
export function configure(config: Config): Handle {
  const checked = checkOptions<Partial<Config>>('configure', config, CONFIG_RULES);
  const { name = DEFAULT_NAME, database, locks, storage } = checked;
  if (!database) throw new TypeError(`configure: database is missing. Give ${CONFIG_RULES.database.expected}.`);
  const unclaim = claim(database.resource);
  const configuration = new Configuration(name, database, locks, checked);
  const detach = database.attach(hostFor(configuration));
  if (storage || name === DEFAULT_NAME) useStorage(storage ?? defaultStorage);

  let retired: Promise<void> | undefined;
  const retire = (): Promise<void> =>
    (retired ??= configuration.calls.drained().then(async () => {
      detach();
      unclaim();
      await locks?.close?.();
    }));
  retirements.set(configuration, retire);
  const replaced = configurations.get(name);
  configurations.set(name, configuration);
  if (replaced) retirements.get(replaced)?.().catch(ignore);

  return {
    locks: () => configuration.locks.status(),
    inspect: (key) => findHolders(configuration, key, 'inspect'),
    evict: (key) => findHolders(configuration, key, 'evict'),
    createTables: () => createTables(configuration),
    close: () => unlessWaitingForItself(configuration, configuration.drain().then(retire)),
  };
}

/** A method or a hook that awaits `close()` waits for its own end. The closing goes on all the same. */
function unlessWaitingForItself({ database, defaults }: Configuration, closed: Promise<void>): Promise<void> {
  const caller = Context.current();
  if (!caller?.runsIn(database.resource)) return closed;
  const message =
    'close() waits for the method or hook that called it. Call it outside, or through detach() without awaiting it.';
  const answer = settlesWithin(closed, Math.max(defaults.waitMs, DEADLOCK_CHECK_MS)).then((settled) =>
    settled || !caller.runsIn(database.resource) ? closed : Promise.reject(new DeadlockError(message)),
  );
  answer.catch(ignore);
  return answer;
}
