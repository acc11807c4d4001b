import type { Completion } from '../../contracts/connection';

export type HookKind = 'beforeCommit' | 'afterCommit' | 'afterRollback' | 'afterCompletion';
export type Hook = (...details: never[]) => unknown;

/** The transaction or savepoint that a hook was registered in. */
export interface HookScope {
  readonly parent: HookScope | undefined;
  readonly state: 'open' | 'released' | 'undone';
}

interface Registration {
  readonly kind: HookKind;
  readonly hook: Hook;
  readonly scope: HookScope;
  started: boolean;
}

/** The hooks of one outermost scope, in the order of registration. Those of a savepoint that was undone never run. */
export class Hooks {
  readonly #registered: Registration[] = [];
  /** No `beforeCommit` hook before this one is still to run. */
  #cursor = 0;

  constructor(private readonly owner: HookScope) {}

  get size(): number {
    return this.#registered.length;
  }

  add(kind: HookKind, hook: Hook, scope: HookScope): void {
    this.#registered.push({ kind, hook, scope, started: false });
  }

  /** An `afterCompletion` hook that runs before all others. */
  addFirst(hook: Hook): void {
    this.#registered.unshift({ kind: 'afterCompletion', hook, scope: this.owner, started: false });
  }

  dropFrom(size: number): void {
    this.#registered.splice(size);
    this.#cursor = Math.min(this.#cursor, size);
  }

  /** One at a time, since a hook may register another. */
  nextBeforeCommit(): Hook | undefined {
    for (let next; (next = this.#registered[this.#cursor]); this.#cursor += 1) {
      if (next.kind !== 'beforeCommit' || !this.#isDue(next)) continue;
      next.started = true;
      return next.hook;
    }
    return undefined;
  }

  /** A `beforeCommit` hook that came too late is late work, and runs after the commit. */
  async runAfter(completion: Completion, cause: unknown, report: (error: unknown) => void): Promise<void> {
    for (const each of this.#registered) {
      if (!this.#isDue(each)) continue;
      try {
        await runAfterHook(each.kind === 'beforeCommit' ? 'afterCommit' : each.kind, each.hook, completion, cause);
      } catch (error) {
        report(error);
      }
    }
  }

  #isDue({ started, scope }: Registration): boolean {
    let inner: HookScope | undefined = scope;
    while (inner && inner !== this.owner && inner.state !== 'undone') inner = inner.parent;
    return !started && inner === this.owner;
  }
}

export function runAfterHook(kind: HookKind, hook: Hook, completion: Completion, cause: unknown): unknown {
  const run = hook as (...details: unknown[]) => unknown;
  if (kind === 'afterCompletion') return run(completion, cause);
  if (kind === 'afterCommit' && completion === 'committed') return run();
  if (kind === 'afterRollback' && completion === 'rolled-back') return run(cause);
  return undefined;
}
