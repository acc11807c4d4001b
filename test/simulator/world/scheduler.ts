/** Something that happens at a moment of virtual time. */
export interface Scheduled {
  at: number;
  order: number;
  /** Cleared to cancel it. */
  action: (() => void) | undefined;
}

function isBefore(one: Scheduled, other: Scheduled): boolean {
  return one.at < other.at || (one.at === other.at && one.order < other.order);
}

/** The virtual clock. It runs one event at a time, and lets every promise that follows from it settle first. */
export class Scheduler {
  now = 0;
  /** Events after this moment do not run. */
  deadline = Infinity;
  readonly #heap: Scheduled[] = [];
  #order = 0;

  at(at: number, action: () => void): Scheduled {
    const event = { at, order: ++this.#order, action };
    const heap = this.#heap;
    let index = heap.length;
    for (let parent; index > 0 && isBefore(event, heap[(parent = (index - 1) >> 1)]); index = parent) {
      heap[index] = heap[parent];
    }
    heap[index] = event;
    return event;
  }

  after(ms: number, action: () => void): Scheduled {
    return this.at(this.now + ms, action);
  }

  /**
   * Resolves when nothing is left to do before the deadline. Node drains promises, and reports unhandled rejections,
   * between the immediates of one turn of its loop, so a turn can serve many events.
   */
  run(onError: (error: unknown) => void, eventsPerTurn = 16): Promise<void> {
    return new Promise((resolve) => {
      let idle = false;
      const step = (): void => {
        try {
          idle ||= !this.#runNext();
        } catch (error) {
          onError(error);
        }
      };
      const turn = (): void => {
        if (idle) return resolve();
        for (let count = 0; count < eventsPerTurn; count += 1) setImmediate(step);
        setImmediate(turn);
      };
      turn();
    });
  }

  #runNext(): boolean {
    while (this.#heap.length > 0 && this.#heap[0].at <= this.deadline) {
      const { at, action } = this.#pop();
      if (!action) continue;
      this.now = at;
      action();
      return true;
    }
    return false;
  }

  #pop(): Scheduled {
    const heap = this.#heap;
    const first = heap[0];
    const moved = heap.pop()!;
    if (heap.length === 0) return first;
    let index = 0;
    for (let child; (child = 2 * index + 1) < heap.length; index = child) {
      if (child + 1 < heap.length && isBefore(heap[child + 1], heap[child])) child += 1;
      if (!isBefore(heap[child], moved)) break;
      heap[index] = heap[child];
    }
    heap[index] = moved;
    return first;
  }
}

export function cancel(event: Scheduled | undefined): void {
  if (event) event.action = undefined;
}
