import { randomUUID } from 'node:crypto';
import type { WaitBoard } from '../contracts/lock-store';
import { ignore } from '../support/promises';

interface Edge {
  readonly id: string;
  readonly beat: number;
  readonly wanted: string;
}

/** One wait on the store's board, where the waits of all processes form a graph. */
export class PostedWait {
  /** Sorts by age. The youngest wait of a cycle gives up, so exactly one does. */
  readonly #id = `${Date.now()}-${randomUUID()}`;
  readonly #postedUnder = new Set<string>();
  #beat = 0;
  #firstBeats = new Map<string, number>();

  constructor(
    private readonly board: WaitBoard,
    private readonly wanted: string,
  ) {}

  /** The other keys of a cycle that this wait should end. */
  async findCycle(heldKeys: readonly string[]): Promise<string[] | undefined> {
    this.#beat += 1;
    for (const key of heldKeys) this.#postedUnder.add(key);
    await Promise.all(heldKeys.map((key) => this.board.post(key, this.#id, `${this.#beat} ${this.wanted}`)));
    const cycle = (await this.#follow(this.wanted, heldKeys, new Set())) ?? [];
    // Notes are read one by one and may be a dead process's. A cycle is real once all of them have moved on.
    const confirmed = cycle.length > 0 && cycle.every(({ id, beat }) => beat > (this.#firstBeats.get(id) ?? beat));
    this.#firstBeats = new Map(cycle.map(({ id, beat }) => [id, this.#firstBeats.get(id) ?? beat]));
    return confirmed ? cycle.map(({ wanted }) => wanted) : undefined;
  }

  withdraw(): void {
    for (const key of this.#postedUnder) this.board.remove(key, this.#id).catch(ignore);
  }

  async #follow(key: string, heldKeys: readonly string[], seen: Set<string>): Promise<Edge[] | undefined> {
    if (heldKeys.includes(key)) return [];
    if (seen.has(key)) return undefined;
    seen.add(key);
    for (const [id, note] of Object.entries(await this.board.read(key))) {
      if (id >= this.#id) continue;
      const edge = { id, beat: Number.parseInt(note), wanted: note.slice(note.indexOf(' ') + 1) };
      const rest = await this.#follow(edge.wanted, heldKeys, seen);
      if (rest) return [edge, ...rest];
    }
    return undefined;
  }
}
