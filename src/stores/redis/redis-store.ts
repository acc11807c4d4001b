import type {
  FoundLease,
  LeaseObserver,
  LeaseRequest,
  LeaseTicket,
  LockStore,
  WaitBoard,
} from '../../contracts/lock-store';
import { ignore } from '../../support/promises';
import { Sharing } from '../sharing/sharing';
import { Commands, grantedTooLate } from './commands';
import {
  CHANNEL_PREFIX,
  HEARTBEAT_MS,
  POLL_MS,
  GRANT_MS,
  holderOf,
  leaseMsOf,
  leaseValue,
  ticketOf,
  ticketText,
} from './layout';
import type { Link } from './link';
import { RemoteQueue } from './remote-queue';
import { Subscriber } from './subscriber';
import { Ticket } from './ticket';
import { waitBoard } from './wait-board';

/** A grant with less of its time surely left than this is renewed before anyone relies on it. */
const TRUSTED_SHARE = 0.4;
const CROWD = 4;
/** Polls for more keys than this would be most of the store's work. */
const MANY_KEYS = 16;

/** Leases in one Redis. A free key costs one SET; a taken one is queued for, and handed over by its holder. */
export class RedisStore implements LockStore {
  readonly id: string;
  readonly waits: WaitBoard;
  private readonly commands: Commands;
  private readonly subscriber: Subscriber;
  private readonly sharers: Sharing;
  private readonly permits: Sharing;
  private readonly queues = new Map<string, RemoteQueue>();
  private readonly queued = new Map<string, Ticket>();
  /** The tickets that wait, hold or are being given up. A lease in the name of any other of ours is a stray. */
  private readonly known = new Set<string>();
  private serial = 0;

  constructor(
    private readonly link: Link,
    private readonly prefix: string,
  ) {
    this.id = link.port.address + prefix;
    this.waits = waitBoard(link, prefix);
    this.commands = new Commands(link);
    this.sharers = new Sharing([this.commands], prefix, 'single', 'mutex');
    this.permits = new Sharing([this.commands], prefix, 'single', 'mutex-permits');
    this.subscriber = new Subscriber(
      link.port,
      CHANNEL_PREFIX + this.commands.processId,
      (value) => this.found(value, undefined),
      () => this.queues.forEach((queue) => queue.poll()),
    );
  }

  request(request: LeaseRequest, observer: LeaseObserver): LeaseTicket {
    const text = ticketText(this.commands.processId, ++this.serial, request);
    const ticket = new Ticket(text, this.prefix + request.key, request, observer);
    this.known.add(text);
    if (request.fair && !request.once) this.enqueue(ticket);
    else this.tryFirst(ticket);
    return { cancel: () => this.cancel(ticket) };
  }

  share(request: LeaseRequest, observer: LeaseObserver): LeaseTicket {
    return this.sharers.request(request, 0, observer);
  }

  permit(request: LeaseRequest, permits: number, observer: LeaseObserver): LeaseTicket {
    return this.permits.request(request, permits, observer);
  }

  findLeases(key: string, of: 'lock' | 'semaphore'): Promise<FoundLease[]> {
    return (of === 'lock' ? this.sharers : this.permits).findLeases(key);
  }

  close(): void {
    const claims = [this.sharers.claims, this.permits.claims];
    if (this.queues.size > 0 || claims.some(({ idle }) => !idle)) return;
    for (const each of claims) each.close();
    this.subscriber.close();
    this.link.close();
  }

  /** Whether enough keys are in use that a command has company, and other work to wait behind. */
  private get crowded(): boolean {
    return this.known.size - this.queued.size > CROWD;
  }

  private tryFirst(ticket: Ticket): void {
    if (this.crowded) this.link.port.gather();
    const { name, request, notGrantedBefore } = ticket;
    const value = leaseValue(ticket.text, Date.now());
    const validUntil = notGrantedBefore + request.leaseMs;
    const failed = (error: unknown): void => {
      if (!ticket.done) ticket.observer.unreachable(error);
      if (!ticket.done) this.enqueue(ticket);
    };
    const found = (held: string | undefined): void => {
      if (held === value) {
        if (performance.now() < validUntil) return this.grant(ticket, value, validUntil);
        return failed(grantedTooLate(request.leaseMs));
      }
      if (held !== undefined && !ticket.done) ticket.observer.busy(holderOf(held));
      if (!ticket.done) this.enqueue(ticket);
    };
    const answered = (taken: unknown): void => {
      if (taken || !request.once) return found(taken ? value : undefined);
      // A SET that the client has sent twice fails on its own key.
      this.commands.peek(name).then(found, failed);
    };
    ticket.sent = this.commands.reachable(name);
    this.commands.take(name, value, request.leaseMs, () => this.returnStray(name, value)).then(answered, failed);
  }

  private enqueue(ticket: Ticket): void {
    let queue = this.queues.get(ticket.name);
    if (!queue) {
      const { name } = ticket;
      queue = new RemoteQueue(name, this.commands, {
        found: (value, sentAt) => {
          this.returnStray(name, value);
          this.found(value, sentAt, true);
        },
        foundLate: (value) => this.returnStray(name, value),
        polling: () => this.subscriber.needed(),
        pollMs: () => (this.queues.size > MANY_KEYS && this.subscriber.listening ? HEARTBEAT_MS : POLL_MS),
      });
      this.queues.set(ticket.name, queue);
    }
    this.queued.set(ticket.text, ticket);
    queue.add(ticket);
  }

  private found(value: string, sentAt: number | undefined, byPolling = false): void {
    const ticket = this.queued.get(ticketOf(value));
    if (!ticket) return;
    const { leaseMs } = ticket.request;
    if (byPolling && sentAt === undefined) this.subscriber.missedMessage();
    const grantMs = sentAt === undefined ? Math.min(leaseMs, GRANT_MS) : leaseMs;
    const earliest = sentAt ?? Math.max(ticket.notGrantedBefore, this.queues.get(ticket.name)?.lastHeardAt ?? 0);
    const validUntil = earliest + grantMs;
    const dated = sentAt !== undefined || !ticket.requeued;
    if (dated && validUntil - performance.now() > grantMs * TRUSTED_SHARE) this.grant(ticket, value, validUntil);
    else if (!ticket.confirming) void this.confirm(ticket, value);
  }

  private async confirm(ticket: Ticket, value: string): Promise<void> {
    const { leaseMs } = ticket.request;
    const sentAt = performance.now();
    ticket.confirming = ticket.requeued = true;
    const stands = await this.commands.renew(ticket.name, value, leaseMs).catch(() => false);
    ticket.confirming = false;
    if (stands && performance.now() < sentAt + leaseMs) this.grant(ticket, value, sentAt + leaseMs);
  }

  private grant(ticket: Ticket, value: string, validUntil: number): void {
    // A ticket that was cancelled has sent its leave, which follows the grant.
    if (ticket.done) return;
    this.finish(ticket);
    // The lease must not keep the ticket, and through it the call.
    const { name, text } = ticket;
    const { leaseMs } = ticket.request;
    const lease = {
      validUntil,
      revoked: false,
      renew: async (ms = leaseMs): Promise<boolean> => {
        const renewal = await this.commands.renewOrExplain(name, value, ms);
        lease.revoked = renewal === 'revoked';
        return renewal === 'renewed';
      },
      release: (): Promise<void> => this.leave(name, text, leaseMs),
    };
    ticket.observer.granted(lease);
  }

  private cancel(ticket: Ticket): void {
    if (ticket.done) return;
    this.finish(ticket);
    if (ticket.sent) this.leave(ticket.name, ticket.text).catch(ignore);
    else this.known.delete(ticket.text);
  }

  /** A Cluster's retries can let a request overtake its withdrawal, and a failover can undo a release. */
  private returnStray(name: string, value: string): void {
    const text = ticketOf(value);
    if (!value.startsWith(`${this.commands.processId}:`) || this.known.has(text)) return;
    this.known.add(text);
    this.leave(name, text).catch(ignore);
  }

  private leave(name: string, text: string, leaseMs = leaseMsOf(text)): Promise<void> {
    if (this.crowded) this.link.port.gather();
    const sentAt = performance.now();
    const left = (value: string): void => {
      this.known.delete(text);
      if (!value) return;
      this.returnStray(name, value);
      this.found(value, sentAt);
    };
    return this.commands.leave(name, text, leaseMs).then(left, (error: unknown) => {
      this.known.delete(text);
      throw error;
    });
  }

  private finish(ticket: Ticket): void {
    ticket.done = true;
    const queue = this.queued.delete(ticket.text) ? this.queues.get(ticket.name) : undefined;
    if (!queue) return;
    queue.remove(ticket);
    if (queue.tickets.size === 0) this.queues.delete(ticket.name);
    if (this.queues.size === 0) this.subscriber.idle();
  }
}
