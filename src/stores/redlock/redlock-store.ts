import type { LeaseObserver, LeaseRequest, LeaseTicket, LockStore, WaitBoard } from '../../contracts/lock-store';
import { addressOf } from '../redis/client';
import { CHANNEL_PREFIX, newProcessId, ticketText } from '../redis/layout';
import type { Link } from '../redis/link';
import { Subscriber } from '../redis/subscriber';
import { waitBoard } from '../redis/wait-board';
import { Candidate } from './candidate';
import { askMajority } from './majority';
import { Server } from './server';

/** Leases on a majority of independent servers. Of this process's requests for a key, only the first is under way. */
export class RedlockStore implements LockStore {
  readonly id: string;
  readonly waits: WaitBoard;
  private readonly processId = newProcessId();
  private readonly servers: Server[];
  private readonly subscribers: Subscriber[];
  private readonly lines = new Map<string, Set<Candidate>>();
  /** By ticket, those that have found their key taken. */
  private readonly waiting = new Map<string, Candidate>();
  private serial = 0;

  constructor(
    links: readonly Link[],
    private readonly prefix: string,
  ) {
    const addresses = links.map(({ client }) => addressOf(client));
    this.id = addresses.sort().join() + prefix;
    this.waits = majorityBoard(links.map((link) => waitBoard(link, prefix)));
    this.servers = links.map((link) => new Server(link));
    const wake = (ticket: string): void => this.waiting.get(ticket)?.wake();
    const wakeAll = (): void => this.waiting.forEach((candidate) => candidate.wake());
    this.subscribers = links.map(
      ({ client }) => new Subscriber(client, CHANNEL_PREFIX + this.processId, wake, wakeAll),
    );
  }

  request(request: LeaseRequest, observer: LeaseObserver): LeaseTicket {
    const name = this.prefix + request.key;
    const ticket = ticketText(this.processId, ++this.serial, request);
    const line = this.lines.get(name) ?? new Set();
    const candidate: Candidate = new Candidate(this.servers, name, ticket, request, observer, {
      waiting: () => {
        this.waiting.set(ticket, candidate);
        this.servers.forEach((server, index) => server.reachable(name) && this.subscribers[index]?.needed());
      },
      done: () => {
        const [first, second] = line;
        line.delete(candidate);
        if (line.size === 0) this.lines.delete(name);
        if (this.waiting.delete(ticket) && this.waiting.size === 0) this.subscribers.forEach((each) => each.idle());
        if (first === candidate) second?.wake();
      },
    });
    this.lines.set(name, line.add(candidate));
    if (line.size === 1) candidate.wake();
    return { cancel: () => candidate.cancel() };
  }

  close(): void {
    if (this.lines.size > 0) return;
    for (const subscriber of this.subscribers) subscriber.close();
    for (const { link } of this.servers) link.close();
  }
}

/** Any two majorities share a server, so a reader sees every note that was posted. */
function majorityBoard(boards: readonly WaitBoard[]): WaitBoard {
  return {
    post: (heldKey, id, note) => askMajority(boards.map((board) => board.post(heldKey, id, note))),
    remove: (heldKey, id) => askMajority(boards.map((board) => board.remove(heldKey, id))),
    read: async (heldKey) => {
      const answers = await askMajority(boards.map((board) => board.read(heldKey)));
      return Object.fromEntries(answers.flatMap((notes) => Object.entries(notes)));
    },
  };
}
