import type * as Library from 'locked-transactional';
import { describeError } from '../failure';
import type { Extras } from './extras';
import { hasJoined, History, resultOf, type Call, type Place, type Statement, type Transaction } from './history';
import { lockKey } from './lock-key';
import { asksForKeys, type CallStep, type HookName, type Step, type Task } from './program';
import * as rules from './reliance';

/** Exists from the start, so that inserting it fails. */
export const DUPLICATE_ROW = 'duplicate';

/** An adapter that can tell calls `onSent` as it hands the statement to the driver. */
export interface Rows {
  read(row: string, onSent?: () => void): PromiseLike<number | undefined>;
  update(row: string, value: number, onSent?: () => void): PromiseLike<unknown>;
  insert(row: string, value: number, onSent?: () => void): PromiseLike<unknown>;
}

/** All that a program needs of the process it runs in, be that simulated or real. */
export interface Runtime {
  library: typeof Library;
  rows: Rows;
  /** Rows that stay with the current transaction, as an ORM's manager does. */
  manager?(): Rows;
  session?(): number | undefined;
  transaction(work: () => Promise<void>): PromiseLike<unknown>;
  /** Goes before each key and row. */
  prefix: string;
  extras?: Extras | undefined;
  now(): number;
  sleep(ms: number): Promise<void>;
  block(ms: number): void;
  log?: ((text: string) => void) | undefined;
}

class PlannedError extends Error {
  override readonly name = 'PlannedError';
}

function waitsToJoin(call: Call): boolean {
  return hasJoined(call) && !call.startedAt && asksForKeys(call.step);
}

/** Runs the tasks of one process, and writes down what they see. */
export class Interpreter {
  readonly #variables = new Map<number, Statement>();
  readonly #managers = new Map<Transaction | undefined, Rows | undefined>();

  constructor(
    private readonly runtime: Runtime,
    private readonly process: number,
    private readonly history: History,
    /** Is given every piece of work that nobody may await. The promise never rejects. */
    private readonly track: (work: Promise<void>) => void,
  ) {}

  start({ at, body }: Task): void {
    this.#tracked(this.runtime.sleep(at).then(() => this.#run(body, { awaited: false })));
  }

  #tracked<T>(work: Promise<T>): Promise<T> {
    this.track((work as Promise<void>).catch((error: unknown) => void this.history.errors.add(error)));
    return work;
  }

  async #run(steps: readonly Step[], place: Place): Promise<void> {
    for (const step of steps) {
      const work = this.#step(step, place);
      if (work) await work;
    }
  }

  #step(step: Step, place: Place): Promise<unknown> | void {
    const { runtime } = this;
    switch (step.do) {
      case 'call':
        return this.#call(step, place);
      case 'read':
        return this.#statement('read', step.row, place, step.outer).then((read) =>
          this.#variables.set(step.variable, read),
        );
      case 'write': {
        const basis = this.#variables.get(step.variable);
        return basis && this.#statement('update', step.row, place, step.outer, basis);
      }
      case 'insert':
        return this.#statement('insert', `note${this.history.statements.length + 1}`, place);
      case 'insertDuplicate':
        return this.#statement('insert', DUPLICATE_ROW, place);
      case 'throw':
        throw new PlannedError('thrown by the program');
      case 'sleep':
        return runtime.sleep(step.ms);
      case 'block':
        return runtime.block(step.ms);
      case 'try':
        return this.#run(step.body, place).catch(() => this.#run(step.handler, place));
      case 'spawn':
        return void this.#tracked(this.#run(step.body, { ...place, awaited: false }));
      case 'detach':
        return runtime.library.detach(() => this.#run(step.body, { awaited: place.awaited }));
      case 'race':
        return Promise.race([
          this.#tracked(this.#run(step.body, { ...place, awaited: false })),
          runtime.sleep(step.ms),
        ]);
      case 'all':
        return Promise.all([step.body, step.other].map((branch) => this.#tracked(this.#run(branch, place))));
      case 'hook':
        return this.#hook(step.hook, step.body, place);
    }
  }

  async #statement(
    verb: Statement['verb'],
    row: string,
    at: Place,
    outer = false,
    basis?: Statement,
  ): Promise<Statement> {
    const { history, process } = this;
    const { prefix, log } = this.runtime;
    const suspended = outer && at.call ? rules.openTransaction(at.call.caller) : undefined;
    const manager = this.#managers.get(suspended);
    const [rows, place] = manager ? [manager, { ...at, scope: suspended!.owner.scope }] : [this.runtime.rows, at];
    const id = history.statements.length + 1;
    const [transaction, relies, madeAt] = [
      rules.openTransaction(place),
      rules.statementReliance(place),
      history.tick(),
    ];
    const statement: Statement = { id, verb, row, process, place, transaction, madeAt, relies, basis, covered: [] };
    history.statements.push(statement);
    const onSent = (): void => void (statement.sentAt = history.tick());
    const madeMs = this.runtime.now();
    const label =
      log && `${place.call ? `#${place.call.step.id} ` : ''}${verb} ${row}${verb === 'read' ? '' : ` = ${id}`}`;
    log?.(`${label}${basis ? `, in place of ${basis.value}` : ''} ...`);
    try {
      if (verb === 'read') statement.value = await rows.read(prefix + row, onSent);
      else await rows[verb](prefix + row, id, onSent);
      statement.answer = history.outcome(false);
      log?.(`${label} -> ${statement.value ?? 'ok'}`);
      return statement;
    } catch (error) {
      statement.answer = history.outcome(true, error);
      log?.(`${label} -> ${describeError(error)}`);
      throw error;
    } finally {
      statement.answeredMs = this.runtime.now();
      statement.tookMs = statement.answeredMs - madeMs;
      const still = rules.statementReliance(place).sure;
      statement.covered = relies.sure.filter((holder) => still.includes(holder));
    }
  }

  #noteCall(step: CallStep, caller: Place): Call {
    const { history, process } = this;
    const [inherited, stray] = [rules.relianceAt(caller), caller.call?.methodEnd !== undefined];
    const call: Call = { step, process, caller, madeAt: history.tick(), madeMs: this.runtime.now(), inherited, stray };
    history.calls.push(call);
    rules.placeCall(call, this.#isToldOfEnd());
    return call;
  }

  /** Each attempt under `retry` is written down as a call of its own, and all but the last as failed. */
  #nextAttempt(call: Call): Call {
    call.answer = this.history.outcome(true, new PlannedError('tried again'));
    call.answeredMs = this.runtime.now();
    return this.#noteCall(call.step, call.caller);
  }

  async #call(step: CallStep, caller: Place): Promise<void> {
    const { history } = this;
    const { log } = this.runtime;
    let call = this.#noteCall(step, caller);
    if (hasJoined(call)) call.transaction!.busy += 1;
    if (waitsToJoin(call)) call.transaction!.waiting += 1;
    log?.(`#${step.id} is called: ${step.api} ${step.keys} ${step.options.propagation ?? ''}`);
    try {
      const extras = step.api !== 'transaction' && call.transaction?.owner === call ? this.runtime.extras : undefined;
      const method = (): Promise<unknown> => {
        if (step.options.retry && call.startedAt) call = this.#nextAttempt(call);
        if (!extras) return this.#tracked(this.#method(call));
        extras.methodStarts();
        return this.#tracked(this.#method(call)).then(() => extras.lazy(() => this.runtime.rows.insert('lazy', 0)));
      };
      const result = await this.#invoke(step, method as () => Promise<void>);
      if (step.options.retry && call.startedAt && result !== resultOf(call)) call = this.#nextAttempt(call);
      call.answer = history.outcome(false);
      call.result = result;
      if (extras) void this.#tracked(extras.consume(result));
      log?.(`#${step.id} is answered: done${step.options.idempotencyKey ? `, with the result of ${result}` : ''}`);
    } catch (error) {
      call.answer = history.outcome(true, error);
      log?.(`#${step.id} is answered: ${describeError(error)}`);
      throw error;
    } finally {
      call.answeredMs = this.runtime.now();
      if (hasJoined(call)) call.transaction!.busy -= 1;
      if (waitsToJoin(call)) call.transaction!.waiting -= 1;
    }
  }

  #invoke(
    { api, keys, shared, options: { abortMs, ...options } }: CallStep,
    method: () => Promise<void>,
  ): PromiseLike<unknown> {
    const { library, prefix, sleep, transaction } = this.runtime;
    if (options.idempotencyKey) options.idempotencyKey = prefix + options.idempotencyKey;
    if (api === 'transaction') return transaction(method);
    if (api === 'withTransaction') return library.withTransaction(options, method);
    const all = keys.map((each) => lockKey(library, prefix + each, shared?.includes(each)));
    const key = all.length === 1 ? all[0] : all;
    if (abortMs === undefined) return library[api]({ ...options, key }, method);
    const controller = new AbortController();
    void sleep(abortMs).then(() => controller.abort(new PlannedError('aborted by the program')));
    return library[api]({ ...options, key, signal: controller.signal }, method);
  }

  async #method(call: Call): Promise<string> {
    const { history } = this;
    const { step, scope, caller, transaction } = call;
    if (waitsToJoin(call)) transaction!.waiting -= 1;
    call.relies = rules.relianceOfMethod(call);
    call.startedAt = history.tick();
    call.startedMs = this.runtime.now();
    call.session = this.runtime.session?.();
    if (transaction?.owner === call) {
      transaction.busy += 1;
      this.#managers.set(transaction, this.runtime.manager?.());
    }
    this.runtime.log?.(`#${step.id} starts`);
    try {
      const place = { call, scope, awaited: caller.awaited || scope !== undefined };
      if (step.options.idempotencyKey) call.mark = (await this.#step({ do: 'insert' }, place)) as Statement;
      await this.#run(step.body, place);
      call.methodEnd = history.outcome(false);
      return resultOf(call);
    } catch (error) {
      call.methodEnd = history.outcome(true, error);
      throw error;
    } finally {
      this.runtime.log?.(`#${step.id} ${call.methodEnd!.failed ? 'throws' : 'returns'}`);
      call.tookMs = this.runtime.now() - call.startedMs;
      if (transaction?.owner === call) transaction.busy -= 1;
    }
  }

  /** Whether the running method can see that it has no open transaction. */
  #isToldOfEnd(): boolean {
    return this.runtime.library.current()?.inTransaction === false;
  }

  #hook(hook: HookName, body: readonly Step[], place: Place): void {
    const { scope } = place;
    const before = hook === 'beforeCommit';
    const transaction = before ? rules.openTransaction(place) : undefined;
    // It runs once every method of its transaction has ended, so only the transaction's own keys are certain.
    const inside = before
      ? { scope, awaited: !!scope || place.awaited, maybe: rules.relianceAt(place).maybe }
      : rules.placeOfAfterHook(place, this.#isToldOfEnd());
    this.runtime.library[hook](async () => {
      this.runtime.log?.(`${hook} hook${place.call ? ` of #${place.call.step.id}` : ''} starts`);
      if (scope) this.history.hooks.push({ hook, scope });
      if (transaction) transaction.busy += 1;
      try {
        await this.#tracked(this.#run(body, inside));
      } finally {
        if (transaction) transaction.busy -= 1;
      }
    });
  }
}
