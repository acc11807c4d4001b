// A query extension may pass a query through a queue, such as p-limit, which runs it in another caller's async context.
import { AsyncLocalStorage, AsyncResource } from 'node:async_hooks';
import type { TransactionLink } from '../../contracts/connection';
import { PropagationError } from '../../errors';
import type { Hosts } from '../base/hosts';
import type { Client, QueryCallback, Request } from './internals';

/** Where code runs. The time of its start names a call, and a transaction that has rolled back still counts. */
type Place = readonly [callStartedAt: number | undefined, transaction: TransactionLink | undefined];

const NOWHERE: Place = [undefined, undefined];

function placeIn(hosts: Hosts): Place {
  return [hosts.last?.callStartedAt?.(), hosts.current()];
}

function isSame(one: Place, other: Place | undefined): boolean {
  return other !== undefined && one[0] === other[0] && one[1] === other[1];
}

/** The context in which one extension was given one query. */
class Origin extends AsyncResource {
  #hasCall = false;
  #isUnwrapped = false;
  #outermostCalls = 0;

  constructor(private readonly hosts: Hosts) {
    super('PrismaQuery');
  }

  get caller(): Place {
    return this.runInAsyncScope(placeIn, undefined, this.hosts);
  }

  /** Whether the query may be meant for a lock or a transaction that has begun here. */
  get mayWrapQuery(): boolean {
    return this.#hasCall && !this.#isUnwrapped;
  }

  /** Whether one has begun that the query does not account for, as the task of another query would begin it. */
  get hasStrayCall(): boolean {
    return this.#outermostCalls > (this.mayWrapQuery ? 1 : 0);
  }

  noteCall(): void {
    this.#hasCall = true;
    if (isSame(placeIn(this.hosts), this.caller)) this.#outermostCalls += 1;
  }

  /** The query has gone on outside the calls that began here. */
  noteUnwrapped(): void {
    this.#isUnwrapped = true;
  }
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
        let made: unknown;
        const query: typeof given.query = (args, request = given.__internalParams) =>
          (made = given.query(args, { ...request, [ORIGIN]: origin } as Traced));
        const result = origins.run(origin, callback, { ...given, query });
        // It is lazy, so Prisma starts it outside the origin.
        if (result === made) origin.noteUnwrapped();
        return result;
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
  if (own === other) {
    if (!own.mayWrapQuery || isSame(placeIn(hosts), own.caller)) own.noteUnwrapped();
    return step();
  }
  // The context of that call has gone.
  if (own.mayWrapQuery) return Promise.reject(mixedUp());
  own.noteUnwrapped();
  const here = placeIn(hosts);
  // Any other call may be running the task on purpose, and must not lose the query.
  if ([NOWHERE, own.caller, other?.caller].some((place) => isSame(here, place))) return own.runInAsyncScope(step);
  // The extension may have begun a call behind the queue. That is sound only where its own caller would give it the same.
  return other?.hasStrayCall && isSame(own.caller, other.caller) ? step() : Promise.reject(mixedUp());
}

function mixedUp(): PropagationError {
  return new PropagationError(
    "A query extension has moved this query into another caller's async context, as a queue does, so it is not clear " +
      'which transaction it belongs to. Give the queue AsyncResource.bind(async () => await task()) as its task. ' +
      "To run it in a hook or in a worker's transaction, send it through the client instead of query().",
  );
}
