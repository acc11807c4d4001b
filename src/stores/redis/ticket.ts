import type { LeaseObserver, LeaseRequest } from '../../contracts/lock-store';

/** One request for a lease, from its first command until it is granted or cancelled. */
export class Ticket {
  done = false;
  /** Whether Redis may know of it, and so has to be told when it is cancelled. */
  sent = false;
  confirming = false;
  /** Its score in the queue, kept so that it can return to its place if Redis forgets it. */
  place: string | undefined;
  /** A grant to it cannot be older than this `performance.now()`. */
  notGrantedBefore = performance.now();
  /** Whether it has dropped out of the queue once, so that a message may tell of a grant that has lapsed. */
  requeued = false;

  constructor(
    readonly text: string,
    readonly name: string,
    readonly request: LeaseRequest,
    readonly observer: LeaseObserver,
  ) {}
}
