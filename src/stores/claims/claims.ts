import type { LeaseObserver, LeaseRequest, LeaseTicket } from '../../contracts/lock-store';
import { CHANNEL_PREFIX, newProcessId, ticketOf, ticketText } from '../redis/layout';
import type { Link } from '../redis/link';
import { Subscriber } from '../redis/subscriber';
import { Candidate } from './candidate';
import type { ClaimServer } from './server';

/** Requests that claim their leases, and are woken to claim again. Only the first few for a key are under way. */
export class Claims {
  private readonly processId = newProcessId();
  private readonly subscribers: Subscriber[];
  private readonly lines = new Map<string, Set<Candidate>>();
  /** By ticket, those that have found their key taken. */
  private readonly waiting = new Map<string, Candidate>();
  private serial = 0;

  constructor(
    links: readonly Link[],
    private readonly maxUnderWay: number,
  ) {
    // A message is a ticket, or the lease that was handed to one.
    const wake = (message: string): void => (this.waiting.get(message) ?? this.waiting.get(ticketOf(message)))?.wake();
    const wakeAll = (): void => this.waiting.forEach((candidate) => candidate.wake());
    this.subscribers = links.map(({ port }) => new Subscriber(port, CHANNEL_PREFIX + this.processId, wake, wakeAll));
  }

  get idle(): boolean {
    return this.lines.size === 0;
  }

  /** The servers are those of the links, in order. For `limit`, see `ticketText`. */
  request(
    servers: readonly ClaimServer[],
    name: string,
    request: LeaseRequest,
    observer: LeaseObserver,
    limit?: number,
  ): LeaseTicket {
    const ticket = ticketText(this.processId, ++this.serial, request, limit);
    const line = this.lines.get(name) ?? new Set();
    const candidate: Candidate = new Candidate(servers, name, ticket, request, observer, {
      waiting: () => {
        this.waiting.set(ticket, candidate);
        servers.forEach((server, index) => server.reachable(name) && this.subscribers[index]?.needed());
      },
      done: () => {
        const next = this.nextAfter(candidate, line);
        line.delete(candidate);
        if (line.size === 0) this.lines.delete(name);
        if (this.waiting.delete(ticket) && this.waiting.size === 0) this.subscribers.forEach((each) => each.idle());
        next?.wake();
      },
    });
    this.lines.set(name, line.add(candidate));
    if (line.size <= this.maxUnderWay) candidate.wake();
    return { cancel: () => candidate.cancel() };
  }

  close(): void {
    for (const subscriber of this.subscribers) subscriber.close();
  }

  /** The one that takes its place among those under way, if it has one. */
  private nextAfter(candidate: Candidate, line: ReadonlySet<Candidate>): Candidate | undefined {
    const first: Candidate[] = [];
    for (const each of line) {
      if (first.length === this.maxUnderWay) return first.includes(candidate) ? each : undefined;
      first.push(each);
    }
    return undefined;
  }
}
