import type { Outcome } from '../support/promises';
import type { Call } from './call';
import { begin, queueForKeys, requestFor } from './steps/begin';
import { complete } from './steps/complete';

/** Gives a call its outermost scope: a real transaction, a member of a batch, or a test's savepoint. */
export interface TransactionProvider {
  /** Takes the keys, runs the method, ends the scope, and gives the keys up. */
  run(call: Call): Promise<Outcome<unknown>>;
}

export const realTransactions: TransactionProvider = {
  async run(call) {
    const request = requestFor(call);
    await queueForKeys(request); // queue, lease
    const scope = await begin(request); // BEGIN, guard
    return await complete(call, scope); // method, beforeCommit hooks, COMMIT, release
  },
};
