// A query extension may pass a query through a queue, such as p-limit, which runs it in another caller's async context.
import { AsyncLocalStorage, AsyncResource } from 'node:async_hooks';
import { PropagationError } from '../../errors';
import type { Hosts } from '../base/hosts';
import type { Client, QueryCallback, Request } from './internals';

/** The context in which one extension was given one query. */
class Origin extends AsyncResource {
  readonly since = performance.now();
  passedOnAt = this.since;
  /** Whether the extension has begun a lock or a transaction in it. */
  hasCall = false;
}

const ORIGIN = Symbol('origin');

type Traced = Request & { readonly [ORIGIN]?: Origin };

/** The one that the running code descends from. */
const origins = new AsyncLocalStorage<Origin | undefined>();

export function noteCall(): void {
  const origin = origins.getStore();
  if (origin) origin.hasCall = true;
}

/** Has each extension pass its query on in the context that it got it in, or in one that it has made of that. */
export function keepOrigins(base: Client, hosts: Hosts): void {
  const { _request: enter, _executeRequest: execute } = base;
  const trace =
    (callback: QueryCallback): QueryCallback =>
    (given) =>
      goOn(given.__internalParams, hosts, () => {
        const origin = new Origin('PrismaQuery');
        const query: typeof given.query = (args, request = given.__internalParams) =>
          given.query(args, { ...request, [ORIGIN]: origin } as Traced);
        return origins.run(origin, callback, { ...given, query });
      });

  base._request = function (request) {
    const extensions = this._extensions;
    if (extensions.isEmpty()) return enter.call(this, request);
    const traced: Client['_extensions'] = Object.create(extensions);
    traced.getAllQueryCallbacks = (...what) => extensions.getAllQueryCallbacks(...what).map(trace);
    return enter.call(Object.create(this, { _extensions: { value: traced } }), request);
  };

  base._executeRequest = function (request) {
    // A transaction that the library begins for the statement is no call of the extension.
    const send = (): Promise<unknown> => execute.call(this, request);
    return goOn(request, hosts, () => (origins.getStore() ? origins.run(undefined, send) : send()));
  };
}

/** Takes the request's next step. */
function goOn(request: Traced, hosts: Hosts, step: () => Promise<unknown>): Promise<unknown> {
  const own = request[ORIGIN];
  const other = own && origins.getStore();
  if (own) own.passedOnAt = performance.now();
  if (!own || own === other) return step();
  // The context of that call has gone.
  if (own.hasCall) return Promise.reject(mixedUp());
  const callStartedAt = (): number => hosts.last?.callStartedAt?.() ?? -Infinity;
  if (callStartedAt() <= Math.max(own.since, other?.passedOnAt ?? 0)) return own.runInAsyncScope(step);
  // The extension may have begun a call behind the queue. That is sound only where its own caller would give it the same.
  const [ours, theirs] = [own, other].map((origin) =>
    origin?.runInAsyncScope(() => [callStartedAt(), hosts.current()]),
  );
  const isSound = other?.hasCall && ours?.every((part, index) => part === theirs?.[index]);
  return isSound ? step() : Promise.reject(mixedUp());
}

function mixedUp(): PropagationError {
  return new PropagationError(
    "A query extension has moved this query into another caller's async context, as a queue does, so it is not clear " +
      'which transaction it belongs to. Give the queue AsyncResource.bind(async () => await task()) as its task.',
  );
}
