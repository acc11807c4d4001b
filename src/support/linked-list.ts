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
    member.previous = this.last;
    if (this.last) this.last.next = member;
    else this.first = member;
    this.last = member;
    this.size += 1;
  }

  prepend(member: T): void {
    member.next = this.first;
    if (this.first) this.first.previous = member;
    else this.last = member;
    this.first = member;
    this.size += 1;
  }

  remove(member: T): void {
    const { previous, next } = member;
    if (previous) previous.next = next;
    else this.first = next;
    if (next) next.previous = previous;
    else this.last = previous;
    member.previous = member.next = undefined;
    this.size -= 1;
  }

  moveToFront(member: T): void {
    this.remove(member);
    this.prepend(member);
  }
}
