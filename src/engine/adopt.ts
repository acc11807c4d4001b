import type { Connection } from '../contracts/connection';
import type { AdoptedTransaction } from '../contracts/host';
import { PropagationError } from '../errors';
import { NO_GRANTS } from '../locks/reliance';
import { failure, ignore, unwrap, type Outcome } from '../support/promises';
import type { Configuration } from './configuration';
import { Context } from './context';
import { Gate } from './gate';
import { internalPlan } from './plan';
import { Reporter } from './reporter';
import { runAfterHooks } from './steps/complete';
import { detach } from './storage';
import { commit, rollBack } from './transaction/completion';
import { Session } from './transaction/session';
import { Transaction } from './transaction/transaction';
import { TransactionGrants } from './transaction/transaction-grants';

/** Gives a transaction that the user began the same ending as any other, when the user asks for it. */
export function adopt(configuration: Configuration, connection: Connection, snapshotAt: number): AdoptedTransaction {
  const { database } = configuration;
  const reporter = new Reporter(internalPlan(configuration, 'orm', 'a transaction started by hand', ignore));
  const grants = new TransactionGrants(NO_GRANTS);
  const transaction = new Transaction(database, new Session(database, connection), grants, reporter.hookFailed);
  const root = Gate.open(transaction);
  transaction.touch(snapshotAt);
  configuration.calls.add();
  let ending: Promise<Outcome<unknown>> | undefined;
  const finish = async (attempt: () => Promise<void>): Promise<Outcome<unknown>> => {
    const caller = Context.current();
    // The ORM's own listeners run in the transaction too.
    const context = new Context(caller, undefined, database.resource, root);
    const outcome = await context.run(() =>
      attempt().then(
        (): Outcome<unknown> => ({ failed: false, value: undefined }),
        (error: unknown) => rollBack(root, error).then(() => failure(error)),
      ),
    );
    context.end();
    reporter.completed(transaction, root.completion, outcome.failed ? outcome.error : undefined);
    await transaction.release();
    await runAfterHooks(root, caller, outcome, reporter);
    configuration.calls.done();
    return outcome;
  };
  const undo = async (cause: unknown): Promise<void> => {
    if (transaction.state === 'open') transaction.fail(cause);
    await (ending ??= finish(() => Promise.reject(cause)));
  };
  transaction.aborted.listen((reason) => queueMicrotask(() => void detach(() => undo(reason).catch(ignore))));
  return {
    link: transaction.link,
    async commit() {
      if (root.calls.count > 0 && Context.current()?.scopeOf(database.resource)?.transaction === transaction) {
        throw new PropagationError(
          'A call that has joined a transaction cannot commit it. Commit after the call has returned.',
        );
      }
      unwrap(await (ending ??= finish(() => root.unlessAborted(root.finishWork()).then(() => commit(root)))));
    },
    rollback: () => undo(undefined),
  };
}
