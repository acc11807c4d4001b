// A query extension may pass a query through a queue, such as p-limit, which runs it in another caller's async context.
import { AsyncLocalStorage, AsyncResource } from 'node:async_hooks';
import { PropagationError } from '../../errors';
import type { Hosts } from '../base/hosts';
import type { Client, Request } from './internals';

const ORIGIN = Symbol('origin');

type Traced = Request & { readonly [ORIGIN]?: AsyncResource };

/** The origin of the request that the running code descends from. */
const origins = new AsyncLocalStorage<AsyncResource>();

/** Sends each query in the context of the code that awaited it, or in one that its extensions have made of that. */
export function keepOrigins(base: Client, hosts: Hosts): void {
  const { _request: enter, _executeRequest: execute } = base;
  /** Tells contexts apart. Nothing outside any call or transaction. */
  const place = (): unknown => hosts.last?.callStartedAt?.() ?? hosts.current();

  base._request = function (request) {
    if (this._extensions.isEmpty()) return enter.call(this, request);
    const origin = new AsyncResource('PrismaQuery');
    const traced: Traced = { ...request, [ORIGIN]: origin };
    return origins.run(origin, () => enter.call(this, traced));
  };

  base._executeRequest = function (request: Traced) {
    const send = (): Promise<unknown> => execute.call(this, request);
    const own = request[ORIGIN];
    const other = own && origins.getStore();
    if (!own || own === other) return send();
    const [here, ownPlace, otherPlace] = [place(), own.runInAsyncScope(place), other?.runInAsyncScope(place)];
    if (here === otherPlace || here === ownPlace) return own.runInAsyncScope(send);
    // An extension has begun a call behind the queue. That is sound only if it would have begun the same one before it.
    return ownPlace === otherPlace ? send() : Promise.reject(mixedUp());
  };
}

function mixedUp(): PropagationError {
  return new PropagationError(
    "A query extension has moved this query into another caller's async context, as a queue does, so it is not clear " +
      'which transaction it belongs to. Wrap the task that you give to the queue in AsyncResource.bind().',
  );
}
