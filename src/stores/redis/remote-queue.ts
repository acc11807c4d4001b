import type { Commands, JoinReply } from './commands';
import { FOREIGN_POLL_MS, holderOf, POLL_MS, ticketOf } from './layout';
import type { Ticket } from './ticket';

/** ElastiCache Serverless refuses a command with 4,000 arguments, and a ticket takes two. */
const TICKETS_PER_COMMAND = 1000;

export interface QueueEvents {
  /** The lease has a new value. `sentAt` is given if it was set, for its full time, by a command sent then. */
  found(value: string, sentAt: number | undefined): void;
  /** The lease's value, from a reply that came after its deadline. */
  foundLate(value: string): void;
  polling(): void;
  /** How soon to poll behind a holder that will send a message. */
  pollMs(): number;
}

/** This process's tickets in the queue of one key. Its polls are the heartbeat, and make up for lost messages. */
export class RemoteQueue {
  readonly tickets = new Set<Ticket>();
  private timer: NodeJS.Timeout | undefined;
  private underWay = 0;
  private resendAll = false;
  /** The send time of the last command that was answered. */
  lastHeardAt = -Infinity;

  constructor(
    private readonly name: string,
    private readonly commands: Commands,
    private readonly events: QueueEvents,
  ) {}

  add(ticket: Ticket): void {
    this.tickets.add(ticket);
    this.poll(ticket);
  }

  remove(ticket: Ticket): void {
    this.tickets.delete(ticket);
    if (this.tickets.size === 0) clearTimeout(this.timer);
  }

  /** The first ticket goes with every command: only its presence shows that no grant has come and lapsed. */
  poll(added?: Ticket): void {
    const first = this.firstWaiting();
    if (!first) return;
    if (this.resendAll && this.commands.reachable(this.name)) this.joinAll(first);
    else void this.join(added && added !== first ? [first, added] : [first]);
  }

  private joinAll(first: Ticket): void {
    const rest = [...this.tickets].slice(1);
    do void this.join([first, ...rest.splice(0, TICKETS_PER_COMMAND)]);
    while (rest.length > 0);
  }

  private async join(tickets: readonly Ticket[]): Promise<void> {
    const sentAt = performance.now();
    let pollMs = POLL_MS;
    if (this.commands.reachable(this.name)) {
      this.events.polling();
      this.resendAll = false;
      for (const ticket of tickets) ticket.sent = true;
    }
    clearTimeout(this.timer);
    this.underWay += 1;
    try {
      const args = tickets.flatMap(({ text, place }) => [text, place ?? '']);
      pollMs = this.joined(tickets, await this.commands.join(this.name, args, this.events.foundLate), sentAt);
    } catch (error) {
      this.resendAll = true;
      this.firstWaiting()?.observer.unreachable(error);
    }
    this.underWay -= 1;
    if (this.underWay === 0 && this.tickets.size > 0) this.timer = setTimeout(() => this.poll(), pollMs);
  }

  /** Returns how soon to poll again. */
  private joined(tickets: readonly Ticket[], [value, granted, place, missing]: JoinReply, sentAt: number): number {
    for (const ticket of tickets) ticket.place ??= place;
    if (Number(missing) > 0) for (const ticket of this.tickets) ticket.requeued = true;
    // The first was dropped, so those behind it may have been too.
    if (Number(missing) > 0 && tickets.length < this.tickets.size) this.resendAll = true;
    this.events.found(value, Number(granted) === 1 ? sentAt : undefined);
    this.lastHeardAt = sentAt;
    const waiting = this.firstWaiting();
    if (!waiting) return POLL_MS;
    const holder = holderOf(value);
    if (waiting.text !== ticketOf(value)) waiting.observer.busy(holder);
    return this.resendAll ? 0 : holder ? this.events.pollMs() : FOREIGN_POLL_MS;
  }

  private firstWaiting(): Ticket | undefined {
    return this.tickets.values().next().value;
  }
}
