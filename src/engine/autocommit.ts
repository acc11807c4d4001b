import type { TransactionLink } from '../contracts/connection';
import type { AutocommitStatement } from '../contracts/host';
import type { Grant } from '../locks/grant';
import { NO_GRANTS } from '../locks/reliance';
import { deferred, ignore, start, type Wait } from '../support/promises';
import { BUILT_IN_SETTINGS, type Configuration } from './configuration';
import { Context } from './context';
import { check, confirm, keepKeysForALease, keepKeysUntil } from './invariant';
import { internalPlan } from './plan';
import { realTransactions } from './provider';
import { identify, run } from './runner';
import { awaitSpareConnection } from './spare-connection';
import { awaitFreshness, checkLeases } from './statement-rules';
import { unlessBlockedByCaller } from './statement-wait';
import { interruptOnLoss } from './interrupt-on-loss';
import type { Transaction } from './transaction/transaction';

const admitted = (): Promise<void> => Promise.resolve();

/** Runs a statement that belongs to no transaction. */
export function autocommit<T>(configuration: Configuration, statement: AutocommitStatement<T>): Promise<T> {
  const context = Context.current();
  if (!context) return statement.send(admitted);
  const { relied } = context;
  const { sendIn } = statement;
  const refusal = context.refusal();
  if (refusal) return Promise.reject(refusal);
  if (sendIn && mayWaitForItself(context, configuration, statement))
    return inOwnTransaction(configuration, sendIn, statement);
  const watch = (answer: Promise<T>): Promise<T> => unlessBlockedByCaller(context, configuration, statement, answer);
  if (relied.length === 0) {
    const sendUnchecked = (): Promise<T> => watch(statement.send(admitted));
    return awaitConnection(context, configuration, statement)?.then(sendUnchecked) ?? sendUnchecked();
  }
  for (const grant of relied) grant.useIn(configuration.database);
  const send = (): Promise<T> =>
    sendIn && needsTransaction(relied, configuration, statement)
      ? inOwnTransaction(configuration, sendIn, statement)
      : watch(sendChecked(context, configuration, statement));
  return (sendIn && identify(configuration, context))?.then(send) ?? send();
}

function awaitConnection<T>(context: Context, configuration: Configuration, statement: AutocommitStatement<T>): Wait {
  return statement.connected?.() ? undefined : awaitSpareConnection(configuration, context);
}

/** For the pool or a row that a suspended transaction has. A transaction of the library ends that wait on any adapter. */
function mayWaitForItself<T>(
  context: Context,
  { database, pool }: Configuration,
  statement: AutocommitStatement<T>,
): boolean {
  if (database.singleConnection) return false;
  const keepsConnections = context.keepers(database.resource).length > 0;
  if (keepsConnections && pool.mayBeFull) return true;
  return (
    (keepsConnections || context.locksRowsIn(database)) && (statement.writes() || Boolean(statement.locksRows?.()))
  );
}

/**
 * A write may wait for a row until its grant has gone, so under a guard it gets a COMMIT that can be refused. And any
 * statement may need the very connection that keeps the guard for it.
 */
function needsTransaction<T>(
  relied: readonly Grant[],
  { database }: Configuration,
  statement: AutocommitStatement<T>,
): boolean {
  if (database.singleConnection) return false;
  if (statement.distrustsPool || (statement.unstoppable && statement.writes())) return true;
  return relied.some((grant) => grant.findGuard(database) ?? (grant.findGuard() && statement.writes()));
}

function inOwnTransaction<T>(
  configuration: Configuration,
  sendIn: (link: TransactionLink) => PromiseLike<T>,
  statement: AutocommitStatement<T>,
): Promise<T> {
  const { resource } = configuration.database;
  const work = (): unknown => {
    const transaction = Context.current()?.scopeOf(resource)?.transaction as Transaction;
    if (!statement.writes() || !transaction.relied.some((grant) => grant.findGuard())) transaction.noteProvesNothing();
    return sendIn(transaction.link);
  };
  // It waits for the pool as long as the ORM would, and none of the defaults for transactions apply.
  const given = { waitMs: Infinity };
  const plan = internalPlan(configuration, 'statement', 'a statement outside any transaction', work);
  const settings = { ...BUILT_IN_SETTINGS, ...given };
  return run({ ...plan, given, settings, propagation: 'REQUIRES_NEW' }, realTransactions) as Promise<T>;
}

async function sendChecked<T>(
  context: Context,
  configuration: Configuration,
  statement: AutocommitStatement<T>,
): Promise<T> {
  const { database } = configuration;
  const { cancellation } = statement;
  const spare = awaitConnection(context, configuration, statement);
  if (spare) await spare;
  const answered = deferred();
  let relied = NO_GRANTS;
  let stopWatching: (() => Wait) | undefined;
  const commitStillRuns = async (): Promise<boolean> =>
    Boolean(statement.commits?.() && (await start(async () => statement.isRunning?.()).catch(ignore)));
  const admit = async (): Promise<void> => {
    await awaitFreshness(context, database, undefined, () => statement.reads());
    await confirm(context.relied, statement.writes());
    relied = context.relied;
    check(relied);
    checkLeases(context, database);
    if (statement.writes()) void keepKeysUntil(relied, answered.promise, undefined, commitStillRuns);
    stopWatching =
      cancellation &&
      interruptOnLoss(
        (listener) => context.onLoss(listener),
        () => cancellation.send(),
      );
  };
  // Its call may have ended since, and the write still rests on what that read.
  const checkAgain = (eagerly: boolean): Wait => {
    const checkNow = (): undefined => void (check([...relied, ...context.relied]), checkLeases(context, database));
    return confirm(relied, eagerly)?.then(checkNow) ?? checkNow();
  };
  const admitAgain = async (): Promise<void> => void (await checkAgain(true));
  try {
    const result = await statement.send(
      () => (relied.length > 0 ? admitAgain() : admit()),
      () => checkAgain(false),
    );
    const committed = statement.commits?.();
    const storedItself = cancellation !== undefined && !cancellation.streamEnded;
    for (const grant of relied) {
      if (committed || (storedItself && grant.stands && grant.findGuard())) grant.noteCommitted();
    }
    return result;
  } catch (error) {
    if (statement.mayLandAfter?.(error)) keepKeysForALease(relied, undefined, commitStillRuns);
    const lost = cancellation?.caused(error) ? [...relied, ...context.relied].find(({ stands }) => !stands) : undefined;
    throw lost ? lost.whyGone() : error;
  } finally {
    const end = (): Wait => (answered.resolve(), stopWatching?.());
    if (cancellation?.streamEnded) void cancellation.streamEnded.then(end);
    else await end();
  }
}
