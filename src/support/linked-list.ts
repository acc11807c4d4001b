export interface Linked<T> {
  previous: T | undefined;
  next: T | undefined;
}

/** A FIFO that any member can leave in constant time. */
export class LinkedList<T extends Linked<T>> {
  first: T | undefined;
  last: T | undefined;
  size = 0;

  append(member: T): void {
    this.insert(member, this.last, undefined);
  }

  prepend(member: T): void {
    this.insert(member, undefined, this.first);
  }

  remove(member: T): void {
    this.link(member.previous, member.next);
    member.previous = member.next = undefined;
    this.size -= 1;
  }

  moveToFront(member: T): void {
    this.remove(member);
    this.prepend(member);
  }

  private insert(member: T, previous: T | undefined, next: T | undefined): void {
    this.link(previous, member);
    this.link(member, next);
    this.size += 1;
  }

  private link(previous: T | undefined, next: T | undefined): void {
    if (previous) previous.next = next;
    else this.first = next;
    if (next) next.previous = previous;
    else this.last = previous;
  }
}
