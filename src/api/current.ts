import { Context } from '../engine/context';
import { withoutIdempotencyLocks } from '../support/idempotency-lock';
import { nameOf } from '../support/permit-key';

/** The call that the running code is part of. */
export interface CurrentCall {
  /** The keys held by the call chain and its transactions, sorted, with templates filled in and no prefix. */
  readonly keys: readonly string[];
  /** Aborted when the lock is lost, the time is up, or the transaction rolls back under the method. */
  readonly signal: AbortSignal;
  /** Whether a transaction is open. */
  readonly inTransaction: boolean;
}

const signals = new WeakMap<Context, AbortSignal>();

function signalOf(context: Context): AbortSignal {
  const known = signals.get(context);
  if (known) return known;
  const controller = new AbortController();
  signals.set(context, controller.signal);
  // The listeners are the method's code. In the context that noticed the loss, their statements would go unchecked.
  const abort = (cause: unknown): void => context.run(() => controller.abort(cause));
  for (const scope of context.scopes) context.ended.listen(scope.onFailed(abort));
  context.ended.listen(context.onLoss((grant) => abort(grant.whyGone())));
  return controller.signal;
}

/** The current call, or `undefined` outside any. */
export function current(): CurrentCall | undefined {
  const here = Context.current();
  const running = here?.findContext();
  if (!here || !running) return undefined;
  const grants = [...here.relied, ...here.transactions().flatMap((scope) => scope.grants.owned)];
  return {
    keys: withoutIdempotencyLocks([...new Set(grants.filter(({ stands }) => stands).map(({ key }) => nameOf(key)))].sort()),
    inTransaction: here.scopes.some(({ live }) => live),
    get signal() {
      return signalOf(running);
    },
  };
}
