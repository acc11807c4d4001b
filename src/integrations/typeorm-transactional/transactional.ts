import type { AsyncMethodDecorator } from '../../api/decorator-types';
import { specDecorator } from '../../api/decorators';
import type { Request, Spec } from '../../api/spec';
import { disguise, type Method } from '../../api/wrap-method';
import { DEFAULT_NAME } from '../../engine/configuration';
import { isRecord, oneOf, text, type Rule } from '../../support/check-options';
import { quote } from '../../support/quote';
import { enter } from './enter';
import { IsolationLevel, Propagation } from './enums';
import { checkKnownOptions } from './options';
import { engineName, LENIENT_RULES } from './propagation';

/** The options of `@Transactional`, `runInTransaction` and `wrapInTransaction`. */
export interface WrapInTransactionOptions {
  /** The name that the DataSource was added under. Default `'default'`. */
  connectionName?: string | undefined;
  /** Default `Propagation.REQUIRED`. */
  propagation?: Propagation | undefined;
  isolationLevel?: IsolationLevel | undefined;
  /** What events and messages call the function. A decorator uses the method's name. */
  name?: string | symbol | undefined;
}

type LenientSpec = Spec & Required<Pick<Spec, 'enter'>>;

const RULES: Record<string, Rule> = {
  connectionName: text,
  propagation: oneOf(Object.values(Propagation)),
  isolationLevel: oneOf(Object.values(IsolationLevel)),
};

function lenientSpec(owner: string, given: unknown): LenientSpec {
  const misplaced = ['idempotencyKey', 'confirmCommit'].find((name) => isRecord(given) && given[name] !== undefined);
  if (misplaced) {
    throw new TypeError(
      `${owner} of this entry has no ${misplaced}. Import Transactional or withTransaction from 'locked-transactional'.`,
    );
  }
  const options = checkKnownOptions<WrapInTransactionOptions>(owner, given, RULES);
  const { connectionName = DEFAULT_NAME, propagation = Propagation.REQUIRED, isolationLevel } = options;
  return {
    options: {
      database: connectionName,
      propagation: engineName(propagation),
      ...(isolationLevel && { isolation: isolationLevel }),
    },
    keys: undefined,
    transactional: true,
    rules: LENIENT_RULES,
    enter: (request: Request) => enter(request, connectionName, propagation),
  };
}

function wrap(owner: string, work: unknown, options: WrapInTransactionOptions | undefined): Method {
  if (typeof work !== 'function') throw new TypeError(`${owner} needs the function to run, not ${quote(work)}.`);
  const spec = lenientSpec(owner, options);
  const method = String(options?.name ?? (work.name || owner));
  return function (...args) {
    return spec.enter({ spec, method, self: this, args, work: () => work.apply(this, args) });
  };
}

/** Runs the method in the current transaction, or in a new one. With `@Locked`, in either order, it is one call. */
export function Transactional(options?: WrapInTransactionOptions): MethodDecorator & AsyncMethodDecorator {
  return specDecorator('@Transactional', lenientSpec('@Transactional', options)) as never;
}

/** Returns a function that runs `work` in a transaction, with its own `this` and arguments. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any -- the one constraint that every function meets
export function wrapInTransaction<Work extends (this: any, ...args: any[]) => unknown>(
  work: Work,
  options?: WrapInTransactionOptions,
): Work {
  return disguise(wrap('wrapInTransaction', work, options), work) as Work;
}

/** Runs `work` in the current transaction, or in a new one. */
export function runInTransaction<Work extends (this: unknown) => ReturnType<Work>>(
  work: Work,
  options?: WrapInTransactionOptions,
): ReturnType<Work> {
  return wrap('runInTransaction', work, options)() as ReturnType<Work>;
}
