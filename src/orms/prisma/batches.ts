import { PropagationError } from '../../errors';
import { ignore } from '../../support/promises';
import type { Client, Request } from './internals';

// Prisma's own batch runs the query extensions of all its queries first, and then commits by itself. A lock or a
// transaction that an extension begins can neither check that commit nor undo it.

/** Refuses all of a batch of Prisma's if an extension has wrapped one of its queries in a lock or a transaction. */
export function refuseWrappedBatches(base: Client, isWrapped: () => boolean): void {
  const refusals = new WeakMap<object, Error>();
  const { _executeRequest: execute } = base;

  base._executeRequest = function (request: Request) {
    const barrier = request.transaction?.lock;
    if (!barrier) return execute.call(this, request);
    if (isWrapped()) {
      const error = refusal();
      refusals.set(barrier, error);
      // It does not wait for the others, which may be waiting for its key.
      void barrier.then(ignore);
      return Promise.reject(error);
    }
    const lock: PromiseLike<void> = {
      then: (pass, fail) =>
        Promise.resolve(barrier)
          .then(() => (refusals.has(barrier) ? Promise.reject(refusals.get(barrier)) : undefined))
          .then(pass, fail),
    };
    return execute.call(this, { ...request, transaction: { ...request.transaction, lock } });
  };
}

function refusal(): PropagationError {
  return new PropagationError(
    'A query extension began a lock or a transaction around a query of $transaction([...]), which Prisma would commit ' +
      "by itself. The batch was not sent. Call it inside withTransaction() with isolation 'READ COMMITTED', or use " +
      '$transaction(async (tx) => ...).',
  );
}
