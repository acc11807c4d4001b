import type {
  FoundLease,
  LeaseObserver,
  LeaseRequest,
  LeaseTicket,
  LockStore,
  WaitBoard,
} from '../../contracts/lock-store';
import { Claims } from '../claims/claims';
import { askMajority } from '../claims/majority';
import type { Link } from '../redis/link';
import { waitBoard } from '../redis/wait-board';
import { Sharing } from '../sharing/sharing';
import { Server } from './server';

/**
 * Leases on a majority of independent servers. It has no `permit`: servers that each count to N can between them give
 * more than N a majority, so each permit is a key of its own.
 */
export class RedlockStore implements LockStore {
  readonly id: string;
  readonly waits: WaitBoard;
  private readonly servers: Server[];
  private readonly claims: Claims;
  private readonly sharers: Sharing;

  constructor(
    links: readonly Link[],
    private readonly prefix: string,
  ) {
    const addresses = links.map(({ port }) => port.address);
    this.id = addresses.sort().join() + prefix;
    this.waits = majorityBoard(links.map((link) => waitBoard(link, prefix)));
    this.servers = links.map((link) => new Server(link));
    this.claims = new Claims(links, 1);
    this.sharers = new Sharing(this.servers, prefix, 'redlock', 'mutex');
  }

  request(request: LeaseRequest, observer: LeaseObserver): LeaseTicket {
    return this.claims.request(this.servers, this.prefix + request.key, request, observer);
  }

  share(request: LeaseRequest, observer: LeaseObserver): LeaseTicket {
    return this.sharers.request(request, 0, observer);
  }

  findLeases(key: string): Promise<FoundLease[]> {
    return this.sharers.findLeases(key);
  }

  close(): void {
    const claims = [this.claims, this.sharers.claims];
    if (claims.some(({ idle }) => !idle)) return;
    for (const each of claims) each.close();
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
