import type { DatabaseHost, NativeTransactionOptions, OpenTransaction } from '../contracts/host';
import { Context } from '../engine/context';
import { entering } from '../engine/storage';
import { deferred, ignore } from '../support/promises';

/** See `DatabaseHost.begin`. The work cannot run twice, since its end is all that the library hears of it. */
export function openTransaction(
  host: Pick<DatabaseHost, 'transact'>,
  options: NativeTransactionOptions,
): Promise<OpenTransaction> | undefined {
  const enter = entering();
  if (!enter) return undefined;
  const [opened, work] = [deferred<OpenTransaction>(), deferred()];
  const ended: Promise<void> = host.transact({ ...options, retry: false }, (link) => {
    const context = Context.current();
    opened.resolve({
      link,
      enter: () => enter(context),
      commit: () => (work.resolve(), ended),
      rollback: () => (work.reject(new Error('The callback of transaction() threw.')), ended.catch(ignore)),
    });
    return work.promise;
  });
  ended.catch(opened.reject);
  return opened.promise;
}
