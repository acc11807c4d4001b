// A query extension may pass a query through a queue, such as p-limit, which runs it in another caller's async context.
import { AsyncLocalStorage, AsyncResource } from 'node:async_hooks';
import { PropagationError } from '../../errors';
import type { Hosts } from '../base/hosts';
import type { Client, QueryCallback, Request } from './internals';

/** The context in which one extension was given one query. */
class Origin extends AsyncResource {
  /** False once the query is known to be in no call that began here. */
  mayWrapQuery = true;
  #hasCall = false;
  #outermostCalls = 0;

  constructor(private readonly hosts: Hosts) {
    super('PrismaQuery');
  }

  /** Whether a lock or a transaction has begun in it. */
  get hasCall(): boolean {
    return this.#hasCall;
  }

  /** Whether one has begun that its query does not account for, as the task of another query would begin it. */
  get hasStrayCall(): boolean {
    return this.#outermostCalls > (this.mayWrapQuery ? 1 : 0);
  }

  noteCall(): void {
    this.#hasCall = true;
    if (this.isInCallersCall()) this.#outermostCalls += 1;
  }

  /** Whether the running code is in the call that made the query, or both are in none. */
  isInCallersCall(): boolean {
    return runningCall(this.hosts) === this.#caller()[0];
  }

  hasSameCaller(other: Origin): boolean {
    const [ours, theirs] = [this.#caller(), other.#caller()];
    return ours.every((part, index) => part === theirs[index]);
  }

  #caller(): unknown[] {
    return this.runInAsyncScope(() => [runningCall(this.hosts), this.hosts.current()]);
  }
}

/** The time of its start names a call. */
function runningCall(hosts: Hosts): number | undefined {
  return hosts.last?.callStartedAt?.();
}

const ORIGIN = Symbol('origin');

type Traced = Request & { readonly [ORIGIN]?: Origin };

/** The one that the running code descends from. */
const origins = new AsyncLocalStorage<Origin | undefined>();

export function noteCall(): void {
  origins.getStore()?.noteCall();
}

/** Has each extension pass its query on in the context that it got it in, or in one that it has made of that. */
export function keepOrigins(base: Client, hosts: Hosts): void {
  const { _request: enter, _executeRequest: execute } = base;
  const trace =
    (callback: QueryCallback): QueryCallback =>
    (given) =>
      goOn(given.__internalParams, hosts, () => {
        const origin = new Origin(hosts);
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
  if (!own) return step();
  const other = origins.getStore();
  own.mayWrapQuery = own === other && own.hasCall && !own.isInCallersCall();
  if (own === other) return step();
  // The context of that call has gone.
  if (own.hasCall) return Promise.reject(mixedUp());
  // Any other call may be running the task on purpose, and must not lose the query.
  if (runningCall(hosts) === undefined || own.isInCallersCall() || other?.isInCallersCall())
    return own.runInAsyncScope(step);
  // The extension may have begun a call behind the queue. That is sound only where its own caller would give it the same.
  return other?.hasStrayCall && own.hasSameCaller(other) ? step() : Promise.reject(mixedUp());
}

function mixedUp(): PropagationError {
  return new PropagationError(
    "A query extension has moved this query into another caller's async context, as a queue does, so it is not clear " +
      'which transaction it belongs to. Give the queue AsyncResource.bind(async () => await task()) as its task. ' +
      "To run it in a hook or in a worker's transaction, send it through the client instead of query().",
  );
}
