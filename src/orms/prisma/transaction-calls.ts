import type { TransactionLink } from '../../contracts/connection';
import type { DatabaseHost, NativeTransactionOptions } from '../../contracts/host';
import { checkOptions, milliseconds, oneOf } from '../../support/check-options';
import { ignore } from '../../support/promises';
import {
  LEVEL_NAMES,
  PRISMA_MAX_WAIT,
  PRISMA_TIMEOUT,
  toIsolation,
  type Client,
  type LazyPromise,
  type TransactionRef,
  type TransactionOptions,
} from './internals';

const RULES = {
  maxWait: milliseconds({ endless: true }),
  timeout: milliseconds({ endless: true }),
  isolationLevel: oneOf(Object.values(LEVEL_NAMES)),
};

interface Routing {
  readonly host: DatabaseHost | undefined;
  readonly turns: object | undefined;
  current(): TransactionLink | undefined;
  refFor(link: TransactionLink, kind?: 'array'): TransactionRef;
  linkOf(ref: TransactionRef): TransactionLink | undefined;
  refusalOf(ref: TransactionRef | undefined): Error | undefined;
}

/** Makes both forms of `$transaction` the library's: a transaction that locks can last for, or a savepoint in one. */
export function routeTransactions(base: Client, routing: Routing): void {
  const { _transactionWithCallback: interactive, _transactionWithArray: batch } = base;

  base._transactionWithCallback = async function (call) {
    const { host } = routing;
    const ref = boundRef(this);
    const within = ref && routing.linkOf(ref);
    const refusal = routing.refusalOf(ref);
    if (refusal) throw refusal;
    if (!host || (ref && !within)) return interactive.call(this, call);
    return host.transact(translate(base, call.options, within, routing.current()), (link) => {
      const given = routing.refFor(link);
      return call.callback(given === ref ? this : this._createItxClient(given, given.id, { stack: [] }));
    });
  };

  base._transactionWithArray = function (call) {
    const { host } = routing;
    const ref = boundRef(this);
    const within = ref && routing.linkOf(ref);
    const refusal = routing.refusalOf(ref);
    if (refusal) return Promise.reject(refusal);
    const around = routing.current();
    // On SQLite every batch must wait for its turn.
    const isOurs = within ?? around ?? routing.turns ?? host?.checksStatements();
    if (!host || !isOurs) return batch.call(this, call);
    // Prisma reports the first such element, and must not start those before it.
    if (!call.promises.every(isLazy))
      return batch.call(this, { ...call, promises: call.promises.filter((each) => !isLazy(each)) });
    return host.transact(translate(base, call.options, within, around), async (link) => {
      const given = routing.refFor(link, 'array');
      const results: unknown[] = [];
      for (const promise of call.promises) results.push(await (promise.requestTransaction?.(given) ?? promise));
      return results;
    });
  };
}

function isLazy(promise: LazyPromise | undefined): boolean {
  return promise?.[Symbol.toStringTag] === 'PrismaPromise';
}

/** The transaction of a callback's `tx`. */
function boundRef(client: Client): TransactionRef | undefined {
  let bound: TransactionRef | undefined;
  client._createPrismaPromise((ref) => Promise.resolve((bound = ref))).then(ignore);
  return bound;
}

function translate(
  base: Client,
  options: unknown,
  within: TransactionLink | undefined,
  around: TransactionLink | undefined,
): NativeTransactionOptions {
  const given = checkOptions<TransactionOptions>('$transaction', options, RULES);
  // Limits that the user chose for the client still hold. Prisma's own defaults do not.
  const { maxWait, timeout }: TransactionOptions = (within ?? around) ? {} : base._engineConfig.transactionOptions;
  return {
    within,
    isolation: toIsolation(given.isolationLevel),
    waitMs: given.maxWait ?? (maxWait === PRISMA_MAX_WAIT ? undefined : maxWait),
    timeoutMs: given.timeout ?? (timeout === PRISMA_TIMEOUT ? undefined : timeout),
  };
}
