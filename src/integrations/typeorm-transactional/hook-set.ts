import { EventEmitter } from 'node:events';
import { afterCompletion } from '../../api/hooks';
import type { Completion } from '../../contracts/connection';
import { detach } from '../../engine/storage';

export type HookEvent = 'commit' | 'rollback' | 'end';

let maxHooks = 10;

export function limitHooks(max: number): void {
  maxHooks = max;
}

/** The hooks of one transaction, or of one call that runs without any. One that is added too late never runs. */
export class HookSet {
  /** An emitter, for the warning that it gives past `maxHookHandlers`. */
  private emitter: EventEmitter | undefined;

  /** Hooks that are settled by the end of the calling code's transaction. */
  static ofTransaction(): HookSet {
    const hooks = new HookSet();
    afterCompletion((completion, error) => hooks.settle(completion, error));
    return hooks;
  }

  add(event: HookEvent, hook: (error: never) => void): void {
    this.emitter ??= new EventEmitter().setMaxListeners(maxHooks);
    this.emitter.once(event, hook as (error: unknown) => void);
  }

  /** Runs the hooks once the caller has resumed, with no transaction and no lock. */
  settle(completion: Completion, error?: unknown): void {
    setImmediate(() =>
      detach(() => {
        if (completion === 'committed') this.emitter?.emit('commit');
        if (completion === 'rolled-back') this.emitter?.emit('rollback', error);
        this.emitter?.emit('end', error);
        this.emitter = undefined;
      }),
    );
  }
}
