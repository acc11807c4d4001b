import { setTimeout as sleep } from 'node:timers/promises';
import * as library from 'locked-transactional';
import type { Stack } from '../../support/stack';
import type { Tree } from './trees';

export type Ending = { at: number } & ({ failed: false; value: unknown } | { failed: true; error: Error });

/** What happened to one call. Times are ticks of a logical clock. */
export interface Trace {
  tree: Tree;
  /** Its place in the tree, and the id of the row that it inserts. */
  id: string;
  calledAt: number;
  enteredAt?: number;
  seen?: { keys: readonly string[]; inTransaction: boolean };
  wrote: boolean;
  /** The read and the write of each key's counter. */
  increments: { key: string; from: number; to: number }[];
  hooks: { name: string; at: number }[];
  children: Trace[];
  method?: Ending;
  told?: Ending;
}

export class Thrown extends Error {
  override name = 'Thrown';
}

/** Makes the calls for real, and notes what happens without judging it. */
export class Execution {
  /** The server's id for the transaction of each outermost call, noted only with `batch`. */
  readonly transactionIds: unknown[] = [];
  private clock = 0;
  private readonly calls: Promise<unknown>[] = [];

  constructor(
    private readonly stack: Stack,
    /** Starts every key and row id. */
    private readonly prefix: string,
    private readonly batch: boolean,
  ) {}

  async run(trees: Tree[], limitMs: number): Promise<Trace[]> {
    const traces: Trace[] = [];
    trees.forEach((tree, index) => void this.call(tree, `${index}`, traces, this.batch));
    await Promise.race([this.allAnswered(), sleep(limitMs, undefined, { ref: false })]);
    return traces;
  }

  private async allAnswered(): Promise<void> {
    for (const call of this.calls) await call.catch(() => {}); // The list grows meanwhile.
  }

  private call(tree: Tree, id: string, siblings: Trace[], batch = false): Promise<unknown> {
    const trace: Trace = { tree, id, calledAt: ++this.clock, wrote: false, increments: [], hooks: [], children: [] };
    siblings.push(trace);
    const method = () => this.note(this.method(trace), (ending) => (trace.method = ending));
    const call = this.note(this.invoke(tree, method, batch), (ending) => (trace.told = ending));
    call.catch(() => {});
    this.calls.push(call);
    return call;
  }

  private invoke({ kind, keys }: Tree, method: () => Promise<unknown>, batch: boolean): Promise<unknown> {
    const key = keys.map((each) => this.prefix + each);
    if (kind === 'orm') return this.stack.transaction(method);
    if (kind === 'lock') return library.withLock(key, method);
    if (key.length === 0) return library.withTransaction({ propagation: kind }, method);
    return library.withLockedTransaction({ key, propagation: kind, ...(batch && { batch }) }, method);
  }

  private async method(trace: Trace): Promise<string> {
    const { tree, id } = trace;
    const { rows } = this.stack;
    const { keys = [], inTransaction = false } = library.current() ?? {};
    trace.enteredAt = ++this.clock;
    trace.seen = { keys: keys.map((key) => key.slice(this.prefix.length)), inTransaction };
    this.registerHooks(trace);
    await rows.insert(this.prefix + id, 1);
    trace.wrote = true;
    if (this.batch && !id.includes('.')) {
      this.transactionIds.push((await this.stack.query('SELECT txid_current()::text AS id'))[0].id);
    }
    for (const key of tree.keys) {
      const from = ++this.clock;
      await rows.update(this.prefix + key, (await rows.read(this.prefix + key))! + 1);
      trace.increments.push({ key, from, to: ++this.clock });
    }
    await this.callChildren(trace);
    if (tree.throws) throw new Thrown(id);
    return id;
  }

  private async callChildren({ tree: { order, children }, id, children: traces }: Trace): Promise<void> {
    const start = (child: Tree, index: number) =>
      this.call(child, `${id}.${index}`, traces).catch((error) => (child.caught ? undefined : Promise.reject(error)));
    if (order === 'sequence') {
      for (const [index, child] of children.entries()) await start(child, index);
      return;
    }
    const started = children.map(start);
    if (order === 'allSettled') await Promise.allSettled(started);
    await Promise.all(started);
  }

  private registerHooks({ hooks }: Trace): void {
    const note = (name: string) => void hooks.push({ name, at: ++this.clock });
    const outside = (name: string) => note(library.current()?.inTransaction ? `${name} in a transaction` : name);
    library.beforeCommit(() => note('beforeCommit'));
    library.afterCommit(() => outside('afterCommit'));
    library.afterRollback(() => outside('afterRollback'));
    library.afterCompletion((completion) => outside(completion));
  }

  private async note(work: Promise<unknown>, keep: (ending: Ending) => void): Promise<unknown> {
    try {
      const value = await work;
      keep({ at: ++this.clock, failed: false, value });
      return value;
    } catch (error) {
      keep({ at: ++this.clock, failed: true, error: error as Error });
      throw error;
    }
  }
}
