import { onAbort } from '../support/on-abort';
import type { Context } from './context';
import type { CallPlan } from './plan';
import type { Scope } from './transaction/scope';

interface WaitingCall {
  readonly plan: CallPlan;
  readonly caller: Context | undefined;
  readonly joins: Scope | undefined;
}

/** A call's waits end with its signal, with the scope that it joins, and with its configuration if it has no caller. */
export function onCancel({ plan, caller, joins: scope }: WaitingCall, listener: (reason: unknown) => void): () => void {
  const { signal, configuration, keys } = plan;
  let stopSignal: (() => void) | undefined;
  let stopEnding: (() => void) | undefined;
  let stopped = false;
  // Never at once: the caller does not yet have the function that stops listening.
  const cancel = (reason: () => unknown): void => queueMicrotask(() => stopped || listener(reason()));
  if (signal?.aborted) cancel(() => signal.reason);
  else if (signal) stopSignal = onAbort(signal, () => cancel(() => signal.reason));
  if (scope) stopEnding = scope.onFailed(() => cancel(() => scope.endedError()));
  else if (!caller?.running) {
    stopEnding = configuration.closing.listen(() => cancel(() => configuration.closedError(keys[0])));
  }
  return () => {
    stopped = true;
    stopSignal?.();
    stopEnding?.();
  };
}
