import type { Completion } from '../contracts/connection';
import type { OrmHooks } from '../contracts/host';
import type { Call } from '../engine/call';
import { Context } from '../engine/context';
import { Hooks, runAfterHook, type Hook, type HookKind, type HookScope } from '../engine/transaction/hooks';
import { start } from '../support/promises';
import { listenersAround } from './listeners';

/** The hooks of a transaction that the ORM runs by itself. */
export class DeferredHooks implements OrmHooks, HookScope {
  readonly parent = undefined;
  readonly state = 'open';
  readonly #hooks = new Hooks(this);
  #ending: { readonly completion: Completion; readonly cause: unknown } | undefined;

  constructor(
    readonly resource: object,
    private readonly report: (error: unknown) => void,
  ) {}

  /** Those of the innermost transaction around the code, if that is the ORM's and has not committed. */
  static around(context: Context | undefined): DeferredHooks | undefined {
    const hooks = listenersAround(context, (call: Call) => !call.joins && !call.ownScope)?.hooks;
    return hooks instanceof DeferredHooks && hooks.#ending?.completion !== 'committed' ? hooks : undefined;
  }

  get isEmpty(): boolean {
    return this.#hooks.size === 0;
  }

  add(kind: HookKind, hook: Hook): void {
    const ending = this.#ending;
    if (!ending) return this.#hooks.add(kind, hook, this);
    const run = async (): Promise<unknown> => runAfterHook(kind, hook, ending.completion, ending.cause);
    void this.#outside(() => run().catch(this.report));
  }

  mark(): () => void {
    const { size } = this.#hooks;
    return () => this.#hooks.dropFrom(size);
  }

  beforeCommit(): Promise<void> | undefined {
    const hook = this.#hooks.nextBeforeCommit();
    return hook && start(async () => hook()).then(() => this.beforeCommit());
  }

  end(completion: Completion, cause: unknown): (cause?: unknown) => Promise<void> {
    this.#ending = { completion, cause };
    return async (known = cause) => {
      const reason = completion === 'committed' ? undefined : known;
      if (!this.isEmpty) await this.#outside(() => this.#hooks.runAfter(completion, reason, this.report));
    };
  }

  #outside(work: () => Promise<unknown>): Promise<unknown> {
    const context = new Context(Context.current(), undefined, this.resource);
    return context.run(work).finally(() => context.end());
  }
}
