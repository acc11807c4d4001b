import type { Mark } from '../../contracts/connection';
import { Context } from '../context';
import { SIBLING_UNDONE } from './savepoint';
import type { Scope } from './scope';

/** Each statement is compared with each of them, and a loop may set savepoints that it never releases. */
const MAX_FOLLOWED = 32;

interface HandSet {
  /** The library's scope that was innermost when it was set. */
  around: Scope | undefined;
  /** The count of senders when it was no longer followed. */
  sendersWhenDropped: number | undefined;
  readonly setter: Context | undefined;
  /** When SAVEPOINT was answered. A call that began before that did not wait for it, and so runs beside it. */
  setAt: number;
  /** The calls that were made inside it and have sent a statement. */
  readonly insiders: Set<Context>;
  /** Its own statements begin with SAVEPOINT and end with the rollback, so only another's between two is undone. */
  state: 'unsent' | 'set' | 'followed-by-sibling' | 'undoes-sibling';
}

/** The savepoints that the user sets through the ORM, or with SQL. No call runs in one, so they cannot take turns. */
export class HandSetSavepoints {
  readonly #open = new Set<HandSet>();
  #lastSender: Context | undefined;
  /** How often a statement has come from other code than the one before it. */
  #senders = 0;

  /** `inherited`: it was set before the library took charge of the transaction, so all calls are inside it. */
  add({ hooks, effective }: Scope, inherited: boolean): Mark {
    const setter = inherited ? undefined : Context.current();
    const { size } = hooks;
    const liftRollbackOnly = effective.rememberRollbackOnly();
    const savepoint: HandSet = {
      setter,
      setAt: inherited ? -Infinity : Infinity,
      around: undefined,
      sendersWhenDropped: undefined,
      insiders: new Set(),
      state: inherited ? 'set' : 'unsent',
    };
    this.#follow(savepoint);
    const hasGone = (): boolean => (savepoint.around?.state ?? 'open') !== 'open';
    const ancestors = setter?.runningCalls().filter(({ joins }) => joins === effective) ?? [];
    const besideSiblings = effective.calls.count > ancestors.length;
    const release = (): void => void this.#open.delete(savepoint);
    const rewind = (): void => {
      // A failure or a hook may be that of a sibling, whose earlier work stays.
      const harmsSibling =
        savepoint.state === 'undoes-sibling' ||
        (savepoint.sendersWhenDropped ?? this.#senders) !== this.#senders ||
        (besideSiblings && hooks.size > size) ||
        // The server has then found an older one of that name.
        hasGone() ||
        // The ORM undoes the newest savepoint, whoever set it.
        !isInside(savepoint, Context.current()) ||
        leavesCallHalfDone(savepoint, Context.current());
      hooks.dropFrom(size);
      if (!besideSiblings) liftRollbackOnly();
      if (harmsSibling) effective.outermost.markRollbackOnly(SIBLING_UNDONE, undefined);
      savepoint.state = 'set';
      savepoint.insiders.clear();
    };
    return Object.assign(() => (release(), rewind()), { release, rewind, hasGone });
  }

  noteAnswer(): void {
    for (const savepoint of this.#open) {
      if (savepoint.state !== 'unsent') savepoint.setAt = Math.min(savepoint.setAt, performance.now());
    }
  }

  noteStatement(context: Context | undefined, innermost: Scope): void {
    if (context !== this.#lastSender) this.#senders += 1;
    this.#lastSender = context;
    for (const savepoint of this.#open) {
      const { state } = savepoint;
      if (isInside(savepoint, context)) {
        noteInsiders(savepoint, context);
        if (state === 'unsent') Object.assign(savepoint, { state: 'set', around: innermost });
        if (state === 'followed-by-sibling') savepoint.state = 'undoes-sibling';
      } else if (state === 'set') savepoint.state = 'followed-by-sibling';
    }
  }

  #follow(savepoint: HandSet): void {
    if (this.#open.add(savepoint).size <= MAX_FOLLOWED) return;
    // A loop rolls back to its last savepoint, or to one from before it.
    const dropped = [...this.#open][MAX_FOLLOWED / 2] as HandSet;
    this.#open.delete(dropped);
    dropped.sendersWhenDropped = dropped.state === 'set' ? this.#senders : NaN;
  }
}

/** Whether the code is that of the call which set the savepoint, or of a call that it has made since. */
function isInside({ setter, setAt }: HandSet, context: Context | undefined): boolean {
  const calls = context?.runningCalls() ?? [];
  const own = setter?.findCall();
  const depth = own ? calls.indexOf(own) : calls.length;
  return depth === 0 || (calls[depth - 1]?.startedAt ?? -Infinity) >= setAt;
}

/** Any of the calls may outlive those around it. */
function noteInsiders({ setAt, insiders }: HandSet, sender: Context | undefined): void {
  for (const call of sender?.runningCalls() ?? []) {
    const context = call.startedAt >= setAt && sender?.findContext((each) => each === call);
    if (context) insiders.add(context);
  }
}

/** Whether a call would run on, unaware that its statements so far are undone. The one that rolls back knows. */
function leavesCallHalfDone({ insiders }: HandSet, context: Context | undefined): boolean {
  const own = context?.runningCalls() ?? [];
  return [...insiders].some((each) => !each.ended.raised && !own.some((call) => call === each.findCall()));
}
